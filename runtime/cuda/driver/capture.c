/* Captures plans as CUDA graphs. cuBLASLt's nodes cannot be built by hand, so all work is captured
 * from a stream. One stream serves all branches: before each step, the stream's capture
 * dependencies are set to the nodes that the step waits for. */
#include "runtime/cuda/driver/graph.h"

#include <stdlib.h>

#include "runtime/control_flow.h"

struct capture {
    struct gpu *gpu;
    const struct command *commands;
    int count;
    struct step_nodes *steps; /* optional; those of the command that is being captured */
    CUstream stream;
};

static dotrt_error *enqueue_command_step(const struct gpu *gpu, const struct command *command,
                                         int index, CUstream stream) {
    const struct copy *copy = &command->copy;
    if (command->execution.prepared)
        return enqueue_step(&command->execution, index, stream);

    return DRIVER(gpu, cuMemcpyAsync, device_pointer(copy->to), device_pointer(copy->from),
                  copy->bytes, stream);
}

/* Counts the stream's capture dependencies, and gives the first, or NULL if there is none. */
static dotrt_error *find_dependencies(const struct gpu *gpu, CUstream stream, CUgraphNode *first,
                                      size_t *count) {
    CUstreamCaptureStatus status;
    const CUgraphNode *nodes;
    const CUgraphEdgeData *edges;

    TRY(DRIVER(gpu, cuStreamGetCaptureInfo, stream, &status, NULL, NULL, &nodes, &edges, count));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        *count = 0;

    *first = *count > 0 ? nodes[0] : NULL;
    return NULL;
}

/* The step's first node has the dependencies that the stream had before, so the walk back from the
 * last node ends there. The edges are fetched only because the driver refuses to drop PDL's. */
dotrt_error *capture_step(const struct gpu *gpu, const struct command *command, int index,
                          CUstream stream, struct step_nodes *nodes) {
    CUgraphNode before, earlier[MAX_BRANCHES + 2];
    CUgraphEdgeData edges[COUNT_OF(earlier)];
    size_t count_before, count;

    TRY(find_dependencies(gpu, stream, &before, &count_before));
    TRY(enqueue_command_step(gpu, command, index, stream));
    TRY(find_dependencies(gpu, stream, earlier, &count));

    for (nodes->count = 0; count == 1 && earlier[0] != before && nodes->count < MAX_STEP_NODES;) {
        CUgraphNode node = nodes->nodes[nodes->count++] = earlier[0];
        count = COUNT_OF(earlier);
        TRY(DRIVER(gpu, cuGraphNodeGetDependencies, node, earlier, edges, &count));

        bool is_first = count == 0;
        for (size_t i = 0; i < count && i < COUNT_OF(earlier); i++)
            is_first |= earlier[i] == before;
        if (is_first && count == count_before)
            return NULL;
    }

    nodes->count = -1;
    return NULL;
}

static dotrt_error *add_step(const struct capture *capture, const struct command *command,
                             int index) {
    return capture->steps
               ? capture_step(capture->gpu, command, index, capture->stream, &capture->steps[index])
               : enqueue_command_step(capture->gpu, command, index, capture->stream);
}

/* Finds one node that follows all the stream's capture dependencies, by adding an empty node if
 * there are several. The node is NULL if the stream has no dependency. */
static dotrt_error *find_last_node(const struct capture *capture, CUgraphNode *node) {
    CUstreamCaptureStatus status;
    CUgraph graph;
    const CUgraphNode *nodes;
    const CUgraphEdgeData *edges;
    size_t count = 0;

    TRY(DRIVER(capture->gpu, cuStreamGetCaptureInfo, capture->stream, &status, NULL, &graph, &nodes,
               &edges, &count));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return error_new(DOTRT_DEVICE, "a call that is not allowed in a capture has spoilt it");

    *node = count > 0 ? nodes[0] : NULL;
    return count > 1 ? DRIVER(capture->gpu, cuGraphAddEmptyNode, node, graph, nodes, count) : NULL;
}

/* Sets the stream's capture dependencies. Repeated and NULL nodes are dropped. */
static dotrt_error *wait_for(const struct capture *capture, CUgraphNode *nodes, int count) {
    size_t kept = 0;

    for (int i = 0; i < count; i++) {
        size_t earlier = 0;
        while (earlier < kept && nodes[earlier] != nodes[i])
            earlier++;
        if (nodes[i] && earlier == kept)
            nodes[kept++] = nodes[i];
    }

    return DRIVER(capture->gpu, cuStreamUpdateCaptureDependencies, capture->stream, nodes, NULL,
                  kept, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

/* The capture of one execution's steps, or of the body of one conditional node. */
struct step_capture {
    struct step_walk walk;
    struct capture capture;
    CUgraphNode *ends; /* the last node of each step; NULL for a plan with one branch */
    CUgraphNode tails[MAX_BRANCHES];
};

static dotrt_error *begin_step(struct step_capture *steps, const struct step *step) {
    CUgraphNode awaited[MAX_BRANCHES + 1] = {steps->tails[step->branch]};
    if (!steps->ends)
        return NULL;

    for (int i = 0; i < step->waits.count; i++)
        awaited[i + 1] = steps->ends[step->waits.items[i]];
    return wait_for(&steps->capture, awaited, step->waits.count + 1);
}

static dotrt_error *end_step(struct step_capture *steps, const dotrt_plan *plan, int index) {
    if (!steps->ends)
        return NULL;

    TRY(find_last_node(&steps->capture, &steps->ends[index]));
    steps->tails[plan->steps.items[index].branch] = steps->ends[index];
    return NULL;
}

static dotrt_error *capture_range(struct step_walk *walk, const struct execution *execution,
                                  int first, int end) {
    struct step_capture *steps = (struct step_capture *)walk;
    const dotrt_plan *plan = execution->prepared->plan;

    for (int index = first; index < end; index++) {
        TRY(begin_step(steps, &plan->steps.items[index]));
        TRY(add_step(&steps->capture, &(struct command){*execution}, index));
        TRY(end_step(steps, plan, index));
    }
    return NULL;
}

/* Makes the stream wait for every branch. */
static dotrt_error *join_branches(struct step_capture *steps) {
    return steps->ends ? wait_for(&steps->capture, steps->tails, MAX_BRANCHES) : NULL;
}

struct body_capture {
    const struct step_capture *outer;
    const struct execution *execution;
    int start;
};

/* The body is a graph of its own, so its steps wait for no node outside. */
static dotrt_error *capture_body(void *context, CUstream stream) {
    const struct body_capture *body = context;
    struct step_capture steps = {body->outer->walk, body->outer->capture, body->outer->ends};

    steps.capture.stream = stream;
    if (steps.ends)
        steps.ends[body->start] = NULL;
    TRY(walk_body(&steps.walk, body->execution, body->start));
    return join_branches(&steps);
}

static dotrt_error *capture_region(struct step_walk *walk, const struct execution *execution,
                                   int start) {
    struct step_capture *steps = (struct step_capture *)walk;
    const dotrt_plan *plan = execution->prepared->plan;

    TRY(begin_step(steps, &plan->steps.items[start]));
    TRY(capture_conditional(execution, start, steps->capture.stream, capture_body,
                            &(struct body_capture){steps, execution, start}));
    return end_step(steps, plan, plan->steps.items[start].partner);
}

static dotrt_error *capture_steps(struct step_capture *steps, const struct execution *execution) {
    if (steps->ends)
        TRY(find_last_node(&steps->capture, &steps->tails[0]));
    for (int branch = 1; branch < execution->prepared->plan->branch_count; branch++)
        steps->tails[branch] = steps->tails[0];

    TRY(walk_steps(&steps->walk, execution));
    return join_branches(steps);
}

static dotrt_error *enqueue_execution(const struct capture *capture,
                                      const struct command *command) {
    const dotrt_plan *plan = command->execution.prepared->plan;
    struct step_capture steps = {{capture_range, capture_region}, *capture};

    if (plan->branch_count > 1) {
        steps.ends = calloc(plan->steps.count, sizeof(CUgraphNode));
        REQUIRE_MEMORY(steps.ends);
    }

    dotrt_error *error = capture_steps(&steps, &command->execution);
    free(steps.ends);
    return error;
}

static dotrt_error *enqueue_only_step(const struct command *command, CUstream stream) {
    const struct step *first = command->execution.prepared->plan->steps.items;
    return enqueue_step(&command->execution, (int)(command->only_step - first), stream);
}

static dotrt_error *enqueue_commands(void *context, CUstream stream) {
    struct capture *capture = context;
    capture->stream = stream;

    for (int i = 0; i < capture->count; i++) {
        const struct command *command = &capture->commands[i];

        if (command->only_step)
            TRY(enqueue_only_step(command, stream));
        else if (command->execution.prepared)
            TRY(enqueue_execution(capture, command));
        else
            TRY(add_step(capture, command, 0));

        if (capture->steps)
            capture->steps += command_step_count(command);
    }
    return NULL;
}

dotrt_error *join_capture(struct gpu *gpu, const struct command *commands, int count,
                          CUstream stream) {
    return enqueue_commands(&(struct capture){gpu, commands, count}, stream);
}

dotrt_error *capture_commands(struct gpu *gpu, const struct command *commands, int count,
                              struct step_nodes *steps, CUgraph *graph) {
    return capture_work(gpu, enqueue_commands, &(struct capture){gpu, commands, count, steps},
                        graph);
}

dotrt_error *take_capture_stream(struct gpu *gpu, CUstream *stream) {
    *stream = pool_take(&gpu->capture_streams);
    return *stream ? NULL : DRIVER(gpu, cuStreamCreate, stream, CU_STREAM_NON_BLOCKING);
}

dotrt_error *return_capture_stream(struct gpu *gpu, CUstream stream, dotrt_error *error) {
    return pool_return(&gpu->capture_streams, stream)
               ? error
               : error_first(error, DRIVER(gpu, cuStreamDestroy, stream));
}

/* The relaxed capture mode lets the caller's other threads, and custom calls, use any CUDA call. */
static dotrt_error *capture_on(const struct gpu *gpu, CUstream stream, stream_work *enqueue,
                               void *context, CUgraph *graph) {
    TRY(DRIVER(gpu, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED));

    dotrt_error *error = enqueue(context, stream);
    return error_first(error, DRIVER(gpu, cuStreamEndCapture, stream, graph));
}

dotrt_error *capture_work(struct gpu *gpu, stream_work *enqueue, void *context, CUgraph *graph) {
    *graph = NULL;

    if (gpu->base.options.stream) {
        struct context_guard guard;
        TRY(gpu_enter_stream(gpu, NULL, &guard));
        return gpu_leave(&guard, capture_on(gpu, guard.stream, enqueue, context, graph));
    }

    CUstream stream = NULL;
    TRY(take_capture_stream(gpu, &stream));
    return return_capture_stream(gpu, stream, capture_on(gpu, stream, enqueue, context, graph));
}
