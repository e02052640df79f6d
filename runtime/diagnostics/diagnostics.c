/* Runs an execution step by step to trace, profile or check it, as the device's options ask. */
#include "runtime/diagnostics/diagnostics.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/lock.h"
#include "runtime/control_flow.h"

struct entry {
    const char *text;
    int64_t count;
    double seconds;
};

/* Strings, each with the number of times that it occurred and their total time. */
struct tally {
    struct table places;
    LIST(struct entry) entries;
};

struct diagnostics {
    pthread_mutex_t lock;
    struct arena arena;
    struct tally commands, problems;
};

dotrt_error *diagnostics_create(dotrt_device *device) {
    if (!(device->options.flags & DIAGNOSTIC_FLAGS) && !device->options.check_numerics)
        return NULL;
    if (device->options.flags & DOTRT_NVTX)
        TRY(nvtx_verify());

    device->diagnostics = malloc(sizeof *device->diagnostics);
    REQUIRE_MEMORY(device->diagnostics);

    *device->diagnostics = (struct diagnostics){.lock = PTHREAD_MUTEX_INITIALIZER};
    return NULL;
}

/* Unlike device_log, this takes a message of any length. */
static void report(const dotrt_device *device, const char *message) {
    device->options.log(device->options.log_user, DOTRT_LOG_DIAGNOSTIC, message);
}

/* ---- Tallies --------------------------------------------------------------------------------- */

/* Adds the entry to the tally, and sets `entry->count` to the occurrences of its text so far. */
static dotrt_error *tally_add(struct diagnostics *diagnostics, struct tally *tally,
                              struct entry *entry) {
    HOLD_LOCK(&diagnostics->lock);
    GUARD_ALLOCATIONS();
    struct arena *arena = &diagnostics->arena;

    if (table_find(&tally->places, entry->text) < 0) {
        const char *text = arena_string(arena, entry->text, strlen(entry->text));
        APPEND(arena, &tally->entries, (struct entry){text});
        table_set(arena, &tally->places, text, tally->entries.count - 1);
    }

    struct entry *known = &tally->entries.items[table_find(&tally->places, entry->text)];
    known->seconds += entry->seconds;
    entry->count = ++known->count;
    return NULL;
}

static int compare_times(const void *first, const void *second) {
    const struct entry *a = first, *b = second;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static void report_profile(const dotrt_device *device, struct tally *problems) {
    qsort(problems->entries.items, (size_t)problems->entries.count, sizeof(struct entry),
          compare_times);
    device_log(device, DOTRT_LOG_DIAGNOSTIC, "%10s %12s %12s  problem on %s", "count", "total ms",
               "each us", device->name);

    FOR_EACH(const struct entry *, known, problems->entries) {
        if (known->count > 0)
            device_log(device, DOTRT_LOG_DIAGNOSTIC, "%10" PRId64 " %12.3f %12.1f  %s",
                       known->count, 1e3 * known->seconds,
                       1e6 * known->seconds / (double)known->count, known->text);
    }
}

void diagnostics_release(dotrt_device *device) {
    struct diagnostics *diagnostics = device->diagnostics;
    if (!diagnostics)
        return;

    if (diagnostics->problems.entries.count > 0)
        report_profile(device, &diagnostics->problems);

    pthread_mutex_destroy(&diagnostics->lock);
    arena_release(&diagnostics->arena);
    free(diagnostics);
}

/* ---- Running --------------------------------------------------------------------------------- */

struct watch {
    struct step_walk walk;
    struct arena arena;
    dotrt_device *device;
    struct execution *execution; /* at the run's sizes, and only for describing */
    const struct execution *running;

    bool times, inspects; /* both wait for each step, which a capture does not allow */
    struct inspection inspection;
};

static dotrt_error *log_execution(struct watch *watch) {
    dotrt_device *device = watch->device;
    struct text call = {&watch->arena}, command = {&watch->arena};

    if (device->options.flags & DOTRT_TRACE) {
        describe_call(&call, watch->execution);
        report(device, text_string(&call));
    }
    if (!(device->options.flags & DOTRT_REPRODUCE))
        return NULL;

    describe_command(&command, watch->execution->prepared->plan, device);
    struct entry entry = {text_string(&command)};
    TRY(tally_add(device->diagnostics, &device->diagnostics->commands, &entry));

    if (entry.count == 1)
        report(device, entry.text);
    return NULL;
}

static dotrt_error *enqueue_in_range(const struct watch *watch, const struct execution *running,
                                     int index) {
    bool marks = watch->device->options.flags & DOTRT_NVTX;
    if (marks)
        nvtx_push(watch->execution->prepared->plan->steps.items[index].thunk->source);

    dotrt_error *error =
        watch->device->backend->enqueue(running, index, index + 1, watch->walk.stream);
    if (marks)
        nvtx_pop();
    return error;
}

static dotrt_error *run_step(struct watch *watch, const struct execution *running, int index) {
    dotrt_device *device = watch->device;
    if (watch->inspects)
        TRY(inspect_reads(&watch->inspection, index));

    double start = clock_seconds();
    TRY(enqueue_in_range(watch, running, index));
    if (watch->times || watch->inspects)
        TRY(dotrt_device_wait(device, watch->walk.stream));

    if (watch->times) {
        struct entry entry = {.seconds = clock_seconds() - start};
        struct text problem = {&watch->arena};

        describe_problem(&problem, watch->execution->prepared->plan->steps.items[index].thunk);
        entry.text = text_string(&problem);
        TRY(tally_add(device->diagnostics, &device->diagnostics->problems, &entry));
    }
    return watch->inspects ? inspect_writes(&watch->inspection, index) : NULL;
}

static dotrt_error *run_range(struct step_walk *walk, const struct execution *running, int first,
                              int end) {
    struct watch *watch = (struct watch *)walk;
    watch->execution->addresses = running->addresses;

    for (int index = first; index < end; index++) {
        if (!thunk_region(running->prepared->plan->steps.items[index].thunk))
            TRY(run_step(watch, running, index));
    }
    return NULL;
}

static dotrt_error *run_guarded(struct watch *watch) {
    GUARD_ALLOCATIONS();
    dotrt_device *device = watch->device;
    const dotrt_plan *plan = watch->execution->prepared->plan;
    bool is_captured = false;

    TRY(log_execution(watch));
    if (device->backend->is_capturing)
        TRY(device->backend->is_capturing(device, watch->walk.stream, &is_captured));

    watch->times = !is_captured && device->options.flags & DOTRT_PROFILE;
    watch->inspects = !is_captured && device->options.check_numerics;
    if (watch->times || watch->inspects)
        TRY(dotrt_device_wait(device, watch->walk.stream));
    if (watch->inspects)
        inspection_begin(&watch->inspection);

    /* The host cannot read a condition in a capture. */
    return is_captured && plan->has_conditions ? enqueue_steps(watch->running, watch->walk.stream)
                                               : walk_steps(&watch->walk, watch->running);
}

dotrt_error *run_watched(const struct execution *execution, void *stream) {
    dotrt_plan *fixed;
    TRY(plan_at_sizes((dotrt_plan *)execution->prepared->plan, execution->addresses->sizes,
                      &fixed));

    /* The descriptions and the inspection read the plan at this run's sizes. */
    struct prepared described = {execution->prepared->device, fixed};
    struct execution at_sizes = {&described, execution->addresses};
    struct watch watch = {
        {run_range, .stream = stream}, .device = described.device, &at_sizes, execution};
    watch.inspection = (struct inspection){&watch.arena, &at_sizes};

    dotrt_error *error = run_guarded(&watch);
    dotrt_plan_release(fixed);
    arena_release(&watch.arena);
    return error;
}
