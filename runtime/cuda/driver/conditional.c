/* Captures a region that has a condition as a conditional node. A case is an IF node for each
 * branch, since CUDA 12.4 has no SWITCH. */
#include "runtime/cuda/driver/graph.h"

struct written_kernel write_condition_kernel(void) {
    return (struct written_kernel){
        "extern \"C\" __device__ void cudaGraphSetConditional(u64 handle, u32 value);\n"
        "extern \"C\" __global__ void KERNEL(u64 handle, const u32 *value, u32 lowest, "
        "u32 highest) {\n"
        "cudaGraphSetConditional(handle, lowest <= *value && *value <= highest);\n}\n",
        {"common/math.cuh"},
        .launch.threads = 1,
    };
}

static dotrt_error *enqueue_nothing(const struct execution *execution, int index, void *stream) {
    (void)execution;
    (void)index;
    (void)stream;
    return NULL;
}

const struct library_hooks control_hooks = {.enqueue = enqueue_nothing};

struct conditional {
    struct gpu *gpu;
    const struct execution *execution;
    int start;
    const struct thunk *thunk;
    CUgraphConditionalHandle handle;
    stream_work *enqueue_body;
    void *context;
};

static dotrt_error *set_condition(const struct conditional *conditional, CUstream stream) {
    const struct execution *execution = conditional->execution;
    const struct region *region = conditional->thunk->call.region;
    CUgraphConditionalHandle handle = conditional->handle;
    char *value = access_address(execution->addresses, thunk_access(conditional->thunk, 0));
    uint32_t lowest = region->lowest, highest = region->highest;
    void *arguments[] = {&handle, (void *)&value, &lowest, &highest};

    return DRIVER(conditional->gpu, cuLaunchKernel,
                  ready_step_of(execution, conditional->start)->function, 1, 1, 1, 1, 1, 1, 0,
                  stream, arguments, NULL);
}

/* Adds the node to the capture on the stream, and gives the node's empty body. */
static dotrt_error *add_node(struct conditional *conditional, CUstream stream, CUgraph *body) {
    const struct gpu *gpu = conditional->gpu;
    bool is_loop = conditional->thunk->call.region->kind == CONTROL_WHILE;
    CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    CUstreamCaptureStatus status;
    CUgraph graph;
    const CUgraphNode *earlier;
    const CUgraphEdgeData *edges;
    size_t count;
    CUgraphNode node;

    TRY(DRIVER(gpu, cuStreamGetCaptureInfo, stream, &status, NULL, &graph, NULL, NULL, NULL));
    TRY(DRIVER(gpu, cuGraphConditionalHandleCreate, &conditional->handle, graph, gpu->context, 0,
               0));
    TRY(set_condition(conditional, stream));

    parameters.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){
        conditional->handle, is_loop ? CU_GRAPH_COND_TYPE_WHILE : CU_GRAPH_COND_TYPE_IF, .size = 1,
        .ctx = gpu->context};
    TRY(DRIVER(gpu, cuStreamGetCaptureInfo, stream, &status, NULL, NULL, &earlier, &edges, &count));
    TRY(DRIVER(gpu, cuGraphAddNode, &node, graph, earlier, NULL, count, &parameters));

    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): cuGraphAddNode has set the pointer */
    *body = parameters.conditional.phGraph_out[0];
    return DRIVER(gpu, cuStreamUpdateCaptureDependencies, stream, &node, NULL, 1,
                  CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static dotrt_error *fill_body(const struct conditional *conditional, CUgraph body,
                              CUstream stream) {
    TRY(DRIVER(conditional->gpu, cuStreamBeginCaptureToGraph, stream, body, NULL, NULL, 0,
               CU_STREAM_CAPTURE_MODE_RELAXED));

    dotrt_error *error = conditional->enqueue_body(conditional->context, stream);
    if (!error && conditional->thunk->call.region->kind == CONTROL_WHILE)
        error = set_condition(conditional, stream);
    return error_first(error, DRIVER(conditional->gpu, cuStreamEndCapture, stream, &body));
}

/* The outer capture holds `stream`, so the body needs another. */
dotrt_error *capture_conditional(const struct execution *execution, int start, CUstream stream,
                                 stream_work *enqueue_body, void *context) {
    struct gpu *gpu = gpu_of(execution->prepared->device);
    struct conditional conditional = {gpu,
                                      execution,
                                      start,
                                      execution->prepared->plan->steps.items[start].thunk,
                                      .enqueue_body = enqueue_body,
                                      context};
    CUgraph body = NULL;
    CUstream inner = NULL;

    TRY(add_node(&conditional, stream, &body));
    TRY(take_capture_stream(gpu, &inner));
    return return_capture_stream(gpu, inner, fill_body(&conditional, body, inner));
}
