/* Recording. cuBLASLt's nodes cannot be built by hand, so the steps are captured: each branch on a
 * stream of its own, with events for the waits. The streams are private, and go away afterwards. */
#include "runtime/cuda/gpu.h"

#include <stdlib.h>

struct capture {
    const struct gpu *gpu;
    const struct gpu_bound *bound;
    const dotrt_plan *plan;
    CUstream streams[MAX_BRANCHES];
    CUevent *events; /* one after each step that is awaited, and a last one to fork and join */
};

static dotrt_error *create_streams_and_events(struct capture *capture) {
    const dotrt_plan *plan = capture->plan;

    for (int branch = 0; branch < plan->branch_count; branch++)
        TRY(DRIVER(capture->gpu, cuStreamCreate, &capture->streams[branch],
                   CU_STREAM_NON_BLOCKING));

    for (int index = 0; index <= plan->steps.count; index++) {
        if (index == plan->steps.count || plan->steps.items[index].awaited)
            TRY(DRIVER(capture->gpu, cuEventCreate, &capture->events[index],
                       CU_EVENT_DISABLE_TIMING));
    }
    return NULL;
}

static dotrt_error *destroy_streams_and_events(const struct capture *capture, dotrt_error *error) {
    for (int branch = 0; branch < MAX_BRANCHES && capture->streams[branch]; branch++)
        error = error_first(error, DRIVER(capture->gpu, cuStreamDestroy, capture->streams[branch]));

    for (int index = 0; index <= capture->plan->steps.count; index++) {
        if (capture->events[index])
            error =
                error_first(error, DRIVER(capture->gpu, cuEventDestroy, capture->events[index]));
    }
    return error;
}

static dotrt_error *order_after(const struct capture *capture, int branch, int earlier_branch) {
    CUevent event = capture->events[capture->plan->steps.count];
    TRY(DRIVER(capture->gpu, cuEventRecord, event, capture->streams[earlier_branch]));
    return DRIVER(capture->gpu, cuStreamWaitEvent, capture->streams[branch], event, 0);
}

static dotrt_error *enqueue_branches(const struct capture *capture) {
    const dotrt_plan *plan = capture->plan;

    for (int branch = 1; branch < plan->branch_count; branch++)
        TRY(order_after(capture, branch, 0));

    for (int index = 0; index < plan->steps.count; index++) {
        const struct step *step = &plan->steps.items[index];
        CUstream stream = capture->streams[step->branch];

        for (int i = 0; i < step->waits.count; i++)
            TRY(DRIVER(capture->gpu, cuStreamWaitEvent, stream,
                       capture->events[step->waits.items[i]], 0));

        TRY(enqueue_step(capture->bound, index, stream));
        if (step->awaited)
            TRY(DRIVER(capture->gpu, cuEventRecord, capture->events[index], stream));
    }

    for (int branch = 1; branch < plan->branch_count; branch++)
        TRY(order_after(capture, 0, branch));
    return NULL;
}

/* The thread-local mode leaves other threads free to allocate meanwhile. */
static dotrt_error *capture_graph(struct capture *capture, CUgraph *graph) {
    const struct gpu *gpu = capture->gpu;
    TRY(create_streams_and_events(capture));
    TRY(DRIVER(gpu, cuStreamBeginCapture, capture->streams[0],
               CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));

    /* The capture ends whatever happened, and a graph with a step missing is never used. */
    dotrt_error *error = enqueue_branches(capture);
    return error_first(error, DRIVER(gpu, cuStreamEndCapture, capture->streams[0], graph));
}

/* The host's cost of a launch grows with the branches, and with the nodes that are not kernels. */
static dotrt_error *count_strands(const struct capture *capture, CUgraph graph, int *strands) {
    size_t count = 0;
    TRY(DRIVER(capture->gpu, cuGraphGetNodes, graph, NULL, &count));

    CUgraphNode *nodes = calloc(count + 1, sizeof(CUgraphNode));
    if (!nodes)
        return error_out_of_memory();

    dotrt_error *error = DRIVER(capture->gpu, cuGraphGetNodes, graph, nodes, &count);
    *strands = capture->plan->branch_count;

    for (size_t i = 0; !error && i < count; i++) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL;
        error = DRIVER(capture->gpu, cuGraphNodeGetType, nodes[i], &type);
        *strands += type != CU_GRAPH_NODE_TYPE_KERNEL;
    }

    free(nodes);
    return error;
}

static dotrt_error *add_as_body(const struct gpu *gpu, CUgraph outer, CUgraph body) {
    CUgraphNodeParams always = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    CUgraphNode node;

    always.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){
        .type = CU_GRAPH_COND_TYPE_IF, .size = 1, .ctx = gpu->context};
    TRY(DRIVER(gpu, cuGraphConditionalHandleCreate, &always.conditional.handle, outer, gpu->context,
               1, CU_GRAPH_COND_ASSIGN_DEFAULT));
    TRY(DRIVER(gpu, cuGraphAddNode, &node, outer, NULL, NULL, 0, &always));
    return DRIVER(gpu, cuGraphAddChildGraphNode, &node, always.conditional.phGraph_out[0], NULL, 0,
                  body);
}

/* As the body of a conditional node that always runs, a graph is launched by the device, and costs
 * the host the same whatever it holds. */
static dotrt_error *instantiate_nested(const struct gpu *gpu, CUgraph graph,
                                       CUgraphExec *instance) {
    CUgraph outer;
    TRY(DRIVER(gpu, cuGraphCreate, &outer, 0));

    dotrt_error *error = add_as_body(gpu, outer, graph);
    if (!error)
        error = DRIVER(gpu, cuGraphInstantiate, instance, outer, 0);
    return error_first(error, DRIVER(gpu, cuGraphDestroy, outer));
}

static dotrt_error *instantiate(const struct capture *capture, CUgraph graph,
                                CUgraphExec *instance) {
    const struct gpu *gpu = capture->gpu;
    int strands;
    TRY(count_strands(capture, graph, &strands));

    /* Not every node may be nested, nor in every setting. The plain graph is always right. */
    if (strands > gpu->base.target.cheap_branches)
        dotrt_error_free(instantiate_nested(gpu, graph, instance));
    if (!*instance)
        TRY(DRIVER(gpu, cuGraphInstantiate, instance, graph, 0));

    return DRIVER(gpu, cuGraphUpload, *instance, gpu->stream);
}

dotrt_error *record_graph(struct gpu_bound *bound) {
    struct capture capture = {gpu_of(bound->base.prepared), bound,
                              .plan = bound->base.prepared->plan};

    capture.events = calloc(capture.plan->steps.count + 1, sizeof(CUevent));
    if (!capture.events)
        return error_out_of_memory();

    dotrt_error *error =
        destroy_streams_and_events(&capture, capture_graph(&capture, &bound->graph));
    free(capture.events);
    return error ? error : instantiate(&capture, bound->graph, &bound->instance);
}

dotrt_error *replay_graph(const struct gpu_bound *bound, CUstream stream) {
    const struct gpu *gpu = gpu_of(bound->base.prepared);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph parent;
    const CUgraphNode *earlier;
    const CUgraphEdgeData *edges;
    size_t count;
    CUgraphNode child;

    if (stream != gpu->stream)
        TRY(DRIVER(gpu, cuStreamGetCaptureInfo, stream, &status, NULL, &parent, &earlier, &edges,
                   &count));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return DRIVER(gpu, cuGraphLaunch, bound->instance, stream);

    TRY(DRIVER(gpu, cuGraphAddChildGraphNode, &child, parent, earlier, count, bound->graph));
    return DRIVER(gpu, cuStreamUpdateCaptureDependencies, stream, &child, NULL, 1,
                  CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}
