/* dotrt_time_thunks: times each thunk in isolation. A short kernel takes less time than the host
 * needs to launch it, so on a GPU each timed launch is a graph of many repeats of one step. */
#include "runtime/executable/binding.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "runtime/control_flow.h"
#include "runtime/stopwatch.h"

enum {
    MOST_REPEATS = 64, /* in one graph */
};

/* A burst is long enough to make the final synchronisation negligible. */
static const double burst_seconds = 1e-3;

/* One step, ready to be launched. */
struct timed_step {
    dotrt_device *device;
    struct execution execution;
    int step;
    struct graph *graph; /* holds the repeats of the step, once they are captured */
};

/* ---- Saving and restoring what a step overwrites --------------------------------------------- */

enum direction_of_copy {
    TO_SPARE,
    FROM_SPARE,
};

/* Returns the buffer that an access writes, or -1 if the access only reads or an earlier access
 * writes the same buffer. */
static int newly_written(const dotrt_plan *plan, const struct thunk *thunk, int index) {
    int host = plan_storage(plan, thunk_access(thunk, index));

    for (int i = 0; i < index; i++) {
        if (thunk_access(thunk, i)->writes && plan_storage(plan, thunk_access(thunk, i)) == host)
            return -1;
    }
    return thunk_access(thunk, index)->writes && host >= 0 ? host : -1;
}

static size_t room_for(const struct buffer *buffer) {
    return (size_t)round_up(buffer->bytes.value, ARENA_ALIGNMENT);
}

static size_t spare_bytes(const dotrt_plan *plan) {
    size_t most = 0;

    for (int step = plan->packing_steps; step < plan->steps.count; step++) {
        const struct thunk *thunk = plan->steps.items[step].thunk;
        size_t bytes = 0;

        for (int i = 0; !thunk_region(thunk) && i < thunk->nest.accesses.count; i++) {
            int host = newly_written(plan, thunk, i);
            bytes += host >= 0 ? room_for(plan_buffer(plan, host)) : 0;
        }
        most = bytes > most ? bytes : most;
    }
    return most;
}

static dotrt_error *copy_written(const struct timed_step *timed_step, char *spare,
                                 enum direction_of_copy direction) {
    const dotrt_plan *plan = timed_step->execution.prepared->plan;
    const struct thunk *thunk = plan->steps.items[timed_step->step].thunk;

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int host = newly_written(plan, thunk, i);
        if (host < 0 || plan_buffer(plan, host)->bytes.value == 0)
            continue;

        char *memory = timed_step->execution.addresses->buffers[host];
        size_t bytes = (size_t)sym_evaluate(plan_buffer(plan, host)->bytes,
                                            timed_step->execution.addresses->sizes);
        char *to = direction == TO_SPARE ? spare : memory;
        struct copy copy = {to, direction == TO_SPARE ? memory : spare, bytes};

        TRY(timed_step->device->backend->copy(timed_step->device, &copy, NULL));
        spare += room_for(plan_buffer(plan, host));
    }
    return NULL;
}

/* ---- Timing one step ------------------------------------------------------------------------- */

static dotrt_error *enqueue_once(const struct timed_step *timed_step, void *stream) {
    return timed_step->device->backend->enqueue(&timed_step->execution, timed_step->step,
                                                timed_step->step + 1, stream);
}

static dotrt_error *launch_step(const void *context, void *stream) {
    const struct timed_step *timed_step = context;
    return timed_step->graph
               ? timed_step->device->backend->graphs->launch(timed_step->graph, stream)
               : enqueue_once(timed_step, stream);
}

static dotrt_error *record(struct timed_step *timed_step, int repeats) {
    const struct graph_backend *graphs = timed_step->device->backend->graphs;
    const struct step *step = &timed_step->execution.prepared->plan->steps.items[timed_step->step];
    struct command commands[MOST_REPEATS];

    for (int i = 0; i < repeats; i++)
        commands[i] = (struct command){timed_step->execution, .only_step = step};

    TRY(graphs->capture(timed_step->device, commands, repeats, &timed_step->graph));
    return graphs->instantiate(timed_step->graph, NULL);
}

static dotrt_error *measure(struct timed_step *timed_step, double *seconds) {
    struct timed_work work = {timed_step->device, NULL, launch_step, timed_step};
    int repeats = 1;

    if (timed_step->device->backend->graphs) {
        TRY(count_launches(&work, burst_seconds, MOST_REPEATS, &repeats));
        TRY(record(timed_step, repeats));
    }

    TRY(time_median(&work, burst_seconds, seconds));
    *seconds /= repeats;
    return NULL;
}

/* Repeats would corrupt a buffer that the step updates in place, so the buffer is restored and the
 * step runs once more for the later steps. */
static dotrt_error *time_step(struct timed_step *timed_step, char *spare, double *seconds) {
    TRY(copy_written(timed_step, spare, TO_SPARE));
    TRY(measure(timed_step, seconds));
    TRY(copy_written(timed_step, spare, FROM_SPARE));
    return enqueue_once(timed_step, NULL);
}

/* ---- Timing a binding ------------------------------------------------------------------------ */

struct timing {
    struct step_walk walk;
    char *spare;
    double *seconds; /* by step */
};

/* A step in a loop is timed in its first iteration. A step that never runs keeps a time of 0. */
static dotrt_error *time_range(struct step_walk *walk, const struct execution *execution, int first,
                               int end) {
    const struct timing *timing = (const struct timing *)walk;
    dotrt_device *device = execution->prepared->device;

    for (int step = first; step < end; step++) {
        struct timed_step timed_step = {device, *execution, .step = step};
        if (timing->seconds[step] > 0 ||
            thunk_region(execution->prepared->plan->steps.items[step].thunk)) {
            TRY(enqueue_once(&timed_step, NULL));
            continue;
        }

        dotrt_error *error = time_step(&timed_step, timing->spare, &timing->seconds[step]);
        error = error_first(error, dotrt_device_wait(device, NULL));
        if (timed_step.graph)
            device->backend->graphs->release(timed_step.graph);
        TRY(error);
    }
    return NULL;
}

static dotrt_error *time_bound(const struct bound *bound, dotrt_plan **timed) {
    dotrt_device *device = bound->executable->device;
    dotrt_plan *plan = bound->variant->plan;
    double *seconds = calloc(plan->steps.count + 1, sizeof *seconds);
    REQUIRE_MEMORY(seconds);

    void *spare = NULL;
    dotrt_error *error = dotrt_device_allocate(device, spare_bytes(plan), &spare);
    struct execution execution = bound_execution(bound);
    struct timing timing = {{time_range}, spare, seconds};
    if (!error)
        error = walk_steps(&timing.walk, &execution);

    error = error_first(error, dotrt_device_wait(device, NULL));
    weights_invalidate_results(&execution);

    dotrt_plan *fixed = NULL;
    if (!error)
        error = plan_at_sizes(plan, bound->sizes, &fixed);
    if (!error)
        error = plan_with_times(fixed, seconds, timed);

    dotrt_plan_release(fixed);
    dotrt_device_free(device, spare);
    free(seconds);
    return error;
}

dotrt_error *dotrt_time_thunks(const dotrt_binding *binding, dotrt_plan **timed) {
    REQUIRE_OUTPUT(timed);
    REQUIRE(binding);

    dotrt_binding own;
    TRY(binding_read(binding, 0, &own));
    if (!own.executable)
        return INVALID("a copy has no thunks to time");
    TRY(links_verify_alone(own.executable->plan, "timed"));

    struct bound bound __attribute__((cleanup(bound_release))) = {0};
    TRY(bound_to_own_workspace(&bound, &own));
    return time_bound(&bound, timed);
}
