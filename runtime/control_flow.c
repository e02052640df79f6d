#include "runtime/control_flow.h"

#include <stdlib.h>
#include <string.h>

static const struct step *step_at(const struct execution *execution, int index) {
    return &execution->prepared->plan->steps.items[index];
}

/* The addresses are the walk's own copy, so they may change. */
static void place_windows(const struct execution *execution, const struct region *region,
                          int64_t iteration) {
    struct addresses *addresses = (struct addresses *)execution->addresses;

    FOR_EACH_VALUE(int, number, region->windows) {
        const struct buffer *window = plan_buffer(execution->prepared->plan, number);
        addresses->buffers[number] = addresses->buffers[window->whole] +
                                     sym_evaluate(window->start, addresses->sizes) +
                                     iteration * sym_evaluate(window->step, addresses->sizes);
    }
}

static dotrt_error *read_condition(const struct step_walk *walk, const struct execution *execution,
                                   const struct thunk *start, bool *holds) {
    dotrt_device *device = execution->prepared->device;
    uint32_t value = 0;

    TRY(device->backend->wait(device, walk->stream));
    TRY(device->backend->read(device, &value,
                              access_address(execution->addresses, thunk_access(start, 0)),
                              sizeof value));
    *holds = start->call.region->lowest <= value && value <= start->call.region->highest;
    return NULL;
}

static dotrt_error *walk_iteration(struct step_walk *walk, const struct execution *execution,
                                   int start) {
    int end = step_at(execution, start)->partner;

    TRY(walk->run(walk, execution, start, start + 1));
    TRY(walk_body(walk, execution, start));
    return walk->run(walk, execution, end, end + 1);
}

static dotrt_error *walk_region(struct step_walk *walk, const struct execution *execution,
                                int start) {
    const struct thunk *thunk = step_at(execution, start)->thunk;
    const struct region *region = thunk->call.region;
    int64_t count = sym_evaluate(region->count, execution->addresses->sizes);

    for (int64_t i = 0; region->kind == CONTROL_COUNTED && i < count; i++) {
        place_windows(execution, region, i);
        walk->is_last_iteration = i == count - 1;
        TRY(walk_iteration(walk, execution, start));
    }
    if (region->kind == CONTROL_COUNTED)
        return NULL;

    place_windows(execution, region, 0);
    if (walk->run_conditional)
        return walk->run_conditional(walk, execution, start);

    bool holds = false;
    do {
        TRY(read_condition(walk, execution, thunk, &holds));
        if (holds)
            TRY(walk_iteration(walk, execution, start));
    } while (holds && region->kind == CONTROL_WHILE);
    return NULL;
}

static dotrt_error *walk_range(struct step_walk *walk, const struct execution *execution, int first,
                               int end) {
    while (first < end) {
        int start = first;
        while (start < end && !thunk_region(step_at(execution, start)->thunk))
            start++;

        if (start > first)
            TRY(walk->run(walk, execution, first, start));
        if (start == end)
            break;

        TRY(walk_region(walk, execution, start));
        first = step_at(execution, start)->partner + 1;
        if (walk->leave)
            TRY(walk->leave(walk, execution, first - 1));
    }
    return NULL;
}

dotrt_error *walk_body(struct step_walk *walk, const struct execution *execution, int start) {
    return walk_range(walk, execution, start + 1, step_at(execution, start)->partner);
}

dotrt_error *walk_steps(struct step_walk *walk, const struct execution *execution) {
    const dotrt_plan *plan = execution->prepared->plan;
    if (!plan->has_regions)
        return walk->run(walk, execution, plan->packing_steps, plan->steps.count);

    size_t bytes = sizeof(struct addresses) + plan->buffers.count * sizeof(char *);
    struct addresses *addresses = malloc(bytes);
    REQUIRE_MEMORY(addresses);

    struct execution own = *execution;
    own.addresses = memcpy(addresses, execution->addresses, bytes);

    dotrt_error *error = walk_range(walk, &own, plan->packing_steps, plan->steps.count);
    free(addresses);
    return error;
}

static dotrt_error *enqueue_range(struct step_walk *walk, const struct execution *execution,
                                  int first, int end) {
    return execution->prepared->device->backend->enqueue(execution, first, end, walk->stream);
}

dotrt_error *enqueue_steps(const struct execution *execution, void *stream) {
    const struct graph_backend *graphs = execution->prepared->device->backend->graphs;

    if (graphs && execution->prepared->plan->has_conditions)
        return graphs->enqueue(execution, stream);
    return walk_steps(&(struct step_walk){enqueue_range, .stream = stream}, execution);
}
