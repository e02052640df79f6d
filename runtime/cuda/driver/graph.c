/* Records, instantiates, updates and launches CUDA graphs. */
#include "runtime/cuda/driver/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "thunks/select/collective_cost.h"

static dotrt_error *destroy_graph(const struct gpu *gpu, CUgraph graph) {
    return graph ? DRIVER(gpu, cuGraphDestroy, graph) : NULL;
}

/* Launches that are in flight are not affected. */
static dotrt_error *destroy_instance(const struct gpu *gpu, struct instance *instance) {
    dotrt_error *error = instance->exec ? DRIVER(gpu, cuGraphExecDestroy, instance->exec) : NULL;
    error = error_first(error, destroy_graph(gpu, instance->outer));

    *instance = (struct instance){0};
    return error;
}

static dotrt_error *try_to_release(struct graph *graph) {
    struct context_guard guard;
    TRY(gpu_enter(graph->gpu, &guard));

    dotrt_error *error = destroy_instance(graph->gpu, &graph->instance);
    error = error_first(error, destroy_graph(graph->gpu, graph->recaptured));
    return gpu_leave(&guard, error_first(error, destroy_graph(graph->gpu, graph->recorded)));
}

static void release(struct graph *graph) {
    dotrt_error_free(try_to_release(graph));
    free(graph->nodes);
    free(graph->steps);
    free(graph);
}

/* ---- Capturing ------------------------------------------------------------------------------- */

bool node_identify(const struct gpu *gpu, CUgraphNode node, struct node_identity *identity) {
    const struct driver_library *driver = &gpu->driver;
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_KERNEL_NODE_PARAMS kernel;
    CUkernelNodeAttrValue value;

    if (driver->cuGraphNodeGetType(node, &type) != CUDA_SUCCESS)
        return false;

    *identity = (struct node_identity){type};
    if (type != CU_GRAPH_NODE_TYPE_KERNEL)
        return type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_MEMSET ||
               type == CU_GRAPH_NODE_TYPE_EMPTY;

    if (driver->cuGraphKernelNodeGetParams(node, &kernel) != CUDA_SUCCESS ||
        driver->cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                              &value) != CUDA_SUCCESS)
        return false;

    *identity = (struct node_identity){
        type,
        kernel.func ? kernel.func : (CUfunction)kernel.kern,
        {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z},
    };
    return true;
}

static dotrt_error *identify_nodes(struct graph *graph) {
    TRY(DRIVER(graph->gpu, cuGraphGetNodes, graph->recorded, NULL, &graph->node_count));
    if (graph->node_count == 0)
        return NULL;

    CUgraphNode *nodes = calloc(graph->node_count, sizeof(CUgraphNode));
    graph->nodes = calloc(graph->node_count, sizeof *graph->nodes);

    dotrt_error *error = nodes && graph->nodes ? DRIVER(graph->gpu, cuGraphGetNodes,
                                                        graph->recorded, nodes, &graph->node_count)
                                               : error_out_of_memory();
    for (size_t i = 0; !error && i < graph->node_count; i++)
        graph->is_opaque |= !node_identify(graph->gpu, nodes[i], &graph->nodes[i]);

    free(nodes);
    return error;
}

/* The host's cost of a launch grows with the branches, and with the nodes that are not kernels, so
 * a costly graph is wrapped in a conditional node. Graphs with PDL are not, since CUDA does not
 * document PDL inside a conditional node. Nor are graphs with NCCL calls, which are reported to
 * fail there, or graphs that will be patched or have conditions, since wrapping clones the nodes.
 */
static dotrt_error *record(struct graph *graph, const struct command *commands, int count) {
    int launch_cost = 1;
    bool overlaps = false, communicates = false;

    for (int i = 0; i < count; i++) {
        const struct prepared *prepared = commands[i].execution.prepared;
        graph->step_count += (size_t)command_step_count(&commands[i]);

        if (prepared) {
            int branches = commands[i].only_step ? 1 : prepared->plan->branch_count;
            launch_cost = (int)max64(launch_cost, branches);
            overlaps |= kernels_overlap(prepared);
            communicates |= plan_communicates(prepared->plan);
            graph->has_conditions |= prepared->plan->has_conditions && !commands[i].only_step;
        }
    }

    graph->commands = commands;
    graph->command_count = count;
    if (graph->step_count > 0 && commands_suit_patching(commands, count) &&
        !(graph->steps = calloc(graph->step_count, sizeof *graph->steps)))
        return error_out_of_memory();

    TRY(capture_commands(graph->gpu, commands, count, graph->steps, &graph->recorded));
    TRY(identify_nodes(graph));

    for (size_t i = 0; graph->steps && i < graph->step_count; i++) {
        if (graph->is_opaque || graph->steps[i].count < 0) {
            free(graph->steps);
            graph->steps = NULL;
        }
    }

    for (size_t i = 0; i < graph->node_count; i++)
        launch_cost += graph->nodes[i].type != CU_GRAPH_NODE_TYPE_KERNEL;

    /* NCCL ties resources of its own to the graph that it was captured into. */
    graph->is_opaque |= communicates;
    graph->is_wrapped = !overlaps && !communicates && !graph->steps && !graph->has_conditions &&
                        launch_cost > graph->gpu->base.target.cheap_branches;
    return NULL;
}

static dotrt_error *capture(dotrt_device *device, const struct command *commands, int count,
                            struct graph **graph) {
    *graph = calloc(1, sizeof **graph);
    REQUIRE_MEMORY(*graph);

    struct context_guard guard;
    (*graph)->gpu = gpu_of(device);
    TRY(gpu_enter(gpu_of(device), &guard));
    return gpu_leave(&guard, record(*graph, commands, count));
}

/* ---- Instantiating --------------------------------------------------------------------------- */

/* The body of a conditional node is launched by the GPU. So a graph inside a condition that is
 * always true costs the host the same whatever the graph holds. */
static dotrt_error *wrap_in_conditional(const struct gpu *gpu, CUgraph body, CUgraph *outer) {
    CUgraphNodeParams always = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    CUgraphNode node;
    TRY(DRIVER(gpu, cuGraphCreate, outer, 0));

    always.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){
        .type = CU_GRAPH_COND_TYPE_IF, .size = 1, .ctx = gpu->context};
    TRY(DRIVER(gpu, cuGraphConditionalHandleCreate, &always.conditional.handle, *outer,
               gpu->context, 1, CU_GRAPH_COND_ASSIGN_DEFAULT));
    TRY(DRIVER(gpu, cuGraphAddNode, &node, *outer, NULL, NULL, 0, &always));
    return DRIVER(gpu, cuGraphAddChildGraphNode, &node, always.conditional.phGraph_out[0], NULL, 0,
                  body);
}

/* A patch names an instance's nodes by the handles of the graph that it was instantiated from, so a
 * patchable graph keeps to its own instance. */
static bool can_update_to(const struct graph *previous, const struct graph *graph) {
    return !previous->steps && !graph->steps && previous->instance.exec && !previous->is_opaque &&
           !graph->is_opaque && previous->is_wrapped == graph->is_wrapped &&
           previous->node_count == graph->node_count && graph->node_count > 0 &&
           memcmp(previous->nodes, graph->nodes, graph->node_count * sizeof *graph->nodes) == 0;
}

/* Takes over the previous graph's instance, if cuGraphExecUpdate can update it to `source`. */
static bool update(struct graph *graph, CUgraph source, struct graph *previous) {
    CUgraphExecUpdateResultInfo why;
    if (!previous || !previous->instance.exec ||
        graph->gpu->driver.cuGraphExecUpdate(previous->instance.exec, source, &why) != CUDA_SUCCESS)
        return false;

    graph->instance = previous->instance;
    previous->instance = (struct instance){0};
    device_log(&graph->gpu->base, DOTRT_LOG_INFO, "updated a graph in place");
    return true;
}

/* The first launch uploads the graph. cuGraphUpload is avoided: after an upload on another stream,
 * graphs with branches that several threads launch can hang the GPU. */
static dotrt_error *instantiate_anew(struct graph *graph, CUgraph source) {
    TRY(DRIVER(graph->gpu, cuGraphInstantiate, &graph->instance.exec, source, 0));
    device_log(&graph->gpu->base, DOTRT_LOG_INFO, "instantiated a graph");
    return NULL;
}

static dotrt_error *instantiate_wrapped(struct graph *graph, struct graph *previous) {
    CUgraph outer = NULL;
    dotrt_error *error = wrap_in_conditional(graph->gpu, graph->recorded, &outer);

    if (error || update(graph, outer, previous))
        return error_first(error, destroy_graph(graph->gpu, outer));

    graph->instance.outer = outer;
    return instantiate_anew(graph, outer);
}

static dotrt_error *find_instance(struct graph *graph, struct graph *previous) {
    if (graph->is_wrapped) {
        dotrt_error *error = instantiate_wrapped(graph, previous);
        if (!error)
            return NULL;

        /* Some nodes and some contexts do not allow a conditional node. The plain graph always
         * works. */
        dotrt_error_free(error);
        TRY(destroy_instance(graph->gpu, &graph->instance));
    }
    return update(graph, graph->recorded, previous) ? NULL
                                                    : instantiate_anew(graph, graph->recorded);
}

/* CUDA does not say what a failed update leaves of an instance, so the previous graph loses its
 * instance in any case. */
static dotrt_error *instantiate(struct graph *graph, struct graph *previous) {
    struct context_guard guard;
    TRY(gpu_enter(graph->gpu, &guard));

    dotrt_error *error = find_instance(graph, previous);
    if (previous)
        error = error_first(error, destroy_instance(graph->gpu, &previous->instance));
    return gpu_leave(&guard, error);
}

static bool is_patchable(const struct graph *graph) {
    return graph->steps != NULL;
}

static dotrt_error *patch(struct graph *graph, const struct command *commands, int count,
                          bool *is_done) {
    struct context_guard guard;
    if (!can_patch_graph(graph, commands, count))
        return NULL;

    TRY(gpu_enter(graph->gpu, &guard));
    dotrt_error *error = patch_graph(graph, commands, is_done);
    if (*is_done) {
        error = error_first(error, destroy_graph(graph->gpu, graph->recaptured));
        graph->recaptured = NULL;
        graph->is_patched = true;
        graph->commands = commands;
        device_log(&graph->gpu->base, DOTRT_LOG_INFO, "updated the nodes of a graph");
    }
    return gpu_leave(&guard, error);
}

static bool has_instance(const struct graph *graph) {
    return graph->instance.exec != NULL;
}

/* ---- Launching ------------------------------------------------------------------------------- */

/* If the caller is capturing the stream, the graph joins that capture as a child node. After a
 * patch, `recorded` is out of date, and the stream may be the only one that the device has for
 * captures, so the commands are enqueued instead. So are commands with conditional nodes. */
static dotrt_error *launch_on(struct graph *graph, CUstream stream, bool may_be_captured) {
    const struct gpu *gpu = graph->gpu;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph parent;
    const CUgraphNode *earlier;
    const CUgraphEdgeData *edges;
    size_t count;
    CUgraphNode child;

    if (may_be_captured)
        TRY(DRIVER(gpu, cuStreamGetCaptureInfo, stream, &status, NULL, &parent, &earlier, &edges,
                   &count));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return DRIVER(gpu, cuGraphLaunch, graph->instance.exec, stream);
    if (graph->is_patched || graph->has_conditions)
        return join_capture(graph->gpu, graph->commands, graph->command_count, stream);

    TRY(DRIVER(gpu, cuGraphAddChildGraphNode, &child, parent, earlier, count, graph->recorded));
    return DRIVER(gpu, cuStreamUpdateCaptureDependencies, stream, &child, NULL, 1,
                  CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static dotrt_error *launch(struct graph *graph, void *stream) {
    struct context_guard guard;
    TRY(gpu_enter_stream(graph->gpu, stream, &guard));
    return gpu_leave(&guard, launch_on(graph, guard.stream, stream || guard.holds_stream_lock));
}

static dotrt_error *launch_once(dotrt_device *device, const struct command *command, void *stream,
                                struct graph **graph) {
    TRY(capture(device, command, 1, graph));
    TRY(instantiate(*graph, NULL));
    return launch(*graph, stream);
}

/* The driver keeps a graph that is released until its launch has ended. */
static dotrt_error *enqueue(const struct execution *execution, void *stream) {
    dotrt_device *device = execution->prepared->device;
    const struct command command = {*execution};
    bool is_capturing = false;
    TRY(device->backend->is_capturing(device, stream, &is_capturing));

    if (is_capturing) {
        struct context_guard guard;
        TRY(gpu_enter_stream(gpu_of(device), stream, &guard));
        return gpu_leave(&guard, join_capture(gpu_of(device), &command, 1, guard.stream));
    }

    struct graph *graph = NULL;
    dotrt_error *error = launch_once(device, &command, stream, &graph);
    if (graph)
        release(graph);
    return error;
}

/* Gives a CUgraph that does what the instance does. */
static dotrt_error *find_current(struct graph *graph, CUgraph *current) {
    if (graph->is_patched && !graph->recaptured) {
        CUgraph captured = NULL;
        dotrt_error *error =
            capture_commands(graph->gpu, graph->commands, graph->command_count, NULL, &captured);
        if (error)
            return error_first(error, destroy_graph(graph->gpu, captured));
        graph->recaptured = captured;
    }

    *current = graph->is_patched ? graph->recaptured : graph->recorded;
    return NULL;
}

static dotrt_error *handle(struct graph *graph, void **current) {
    struct context_guard guard;
    TRY(gpu_enter(graph->gpu, &guard));
    return gpu_leave(&guard, find_current(graph, (CUgraph *)current));
}

const struct graph_backend gpu_graphs = {
    .capture = capture,
    .is_patchable = is_patchable,
    .patch = patch,
    .can_update_to = can_update_to,
    .instantiate = instantiate,
    .has_instance = has_instance,
    .launch = launch,
    .enqueue = enqueue,
    .handle = handle,
    .release = release,
};
