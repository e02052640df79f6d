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

dotrt_error *record_graph(struct gpu_bound *bound) {
    const struct gpu *gpu = gpu_of(bound->base.prepared);
    struct capture capture = {gpu, bound, .plan = bound->base.prepared->plan};
    CUgraph graph = NULL;

    capture.events = calloc(capture.plan->steps.count + 1, sizeof(CUevent));
    if (!capture.events)
        return error_out_of_memory();

    dotrt_error *error = destroy_streams_and_events(&capture, capture_graph(&capture, &graph));
    free(capture.events);

    if (!error)
        error = DRIVER(gpu, cuGraphInstantiate, &bound->graph, graph, 0);
    if (!error)
        error = DRIVER(gpu, cuGraphUpload, bound->graph, gpu->stream);
    return graph ? error_first(error, DRIVER(gpu, cuGraphDestroy, graph)) : error;
}
