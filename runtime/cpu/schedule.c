/* Schedules a plan's steps on the CPU's threads. A long step is split among the threads. Short
 * steps on different branches, at the same depth in the dependency graph, form a wave and take one
 * thread each. */
#include "runtime/cpu/schedule.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/numbers.h"
#include "runtime/cpu/gemm/gemm.h"

/* Less work than this does not pay for handing it to another thread. */
static const double shortest_share_seconds = 5e-6;

struct task {
    int step;
    int parts; /* 0 if the step must run alone, on the calling thread */
    int wave;
    const void *prepared; /* what the solver's `prepare` returned */
};

struct cpu_prepared {
    struct prepared base;
    struct workers *workers;
    struct jit jit;
    bool calls_openblas;
    bool is_serial;       /* OpenBLAS has memory for only one thread */
    struct task *by_wave; /* the steps of a run, sorted by wave */
    struct task tasks[];  /* in step order, followed by the storage of `by_wave` */
};

static const struct cpu_solver *solver_of(const struct thunk *step) {
    return (const struct cpu_solver *)step->solver;
}

static size_t share_bytes(const struct thunk *step) {
    size_t bytes = step->solver->workspace_bytes ? step->solver->workspace_bytes(step) : 0;
    return (size_t)round_up((int64_t)bytes, ARENA_ALIGNMENT);
}

/* ---- Preparing ------------------------------------------------------------------------------- */

/* Each part needs a share of the workspace, and a branch may have this much for all its parts. */
static int count_parts(const struct thunk *step, int threads, size_t branch_bytes) {
    int64_t pieces = solver_of(step)->pieces ? solver_of(step)->pieces(step) : 0;
    double parts = fmin(threads, fmax(1, step->seconds / shortest_share_seconds));

    if (share_bytes(step) > 0)
        parts = fmin(parts, fmax(1, (double)branch_bytes / (double)share_bytes(step)));
    return (int)min64((int64_t)parts, pieces);
}

static size_t total_workspace(const dotrt_plan *plan, int threads, size_t branch_bytes) {
    size_t needs[MAX_BRANCHES] = {0}, total = 0;

    FOR_EACH(const struct step *, step, plan->steps) {
        int parts = count_parts(step->thunk, threads, branch_bytes);
        size_t bytes = share_bytes(step->thunk) * (size_t)max64(1, parts);
        needs[step->branch] = bytes > needs[step->branch] ? bytes : needs[step->branch];
    }
    for (int branch = 0; branch < MAX_BRANCHES; branch++)
        total += needs[branch];
    return total;
}

/* Returns a limit on each branch's workspace with which all of them fit in the room. Most branches
 * need far less than the limit, so even shares of the room would leave the largest too little. */
static size_t limit_branches(const struct conditions *conditions, int threads) {
    size_t limit = conditions->room;

    while (limit > 0 && total_workspace(conditions->plan, threads, limit) > conditions->room)
        limit = limit / 8 * 7;
    return limit;
}

/* A step's wave is one more than the latest wave among the steps that it waits for. */
static int wave_of(const struct cpu_prepared *prepared, int index) {
    const struct clock *start = &prepared->base.plan->steps.items[index].start;
    int64_t wave = 0;

    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        if (start->finished[branch] > 0)
            wave = max64(wave, prepared->tasks[start->finished[branch] - 1].wave + 1);
    }
    return (int)wave;
}

static int compare_waves(const void *first, const void *second) {
    const struct task *a = first, *b = second;

    if (a->wave != b->wave)
        return a->wave - b->wave;
    return (a->parts == 1) != (b->parts == 1) ? (a->parts == 1 ? -1 : 1) : a->step - b->step;
}

static dotrt_error *prepare_tasks(struct cpu_prepared *own, const struct conditions *conditions) {
    GUARD_ALLOCATIONS();
    const dotrt_plan *plan = conditions->plan;
    size_t branch_bytes = limit_branches(conditions, workers_count(own->workers));
    int openblas_callers = 0;

    FOR_EACH_INDEXED(index, const struct step *, step, plan->steps) {
        const struct cpu_solver *solver = solver_of(step->thunk);
        int parts = count_parts(step->thunk, workers_count(own->workers), branch_bytes);
        size_t bytes = share_bytes(step->thunk) * (size_t)max64(1, parts);

        if (bytes > own->base.workspace_bytes[step->branch])
            own->base.workspace_bytes[step->branch] = bytes;
        if (index < plan->packing_steps)
            own->base.packing_bytes = own->base.workspace_bytes[0];
        if (solver->calls_openblas)
            openblas_callers = (int)max64(openblas_callers, max64(parts, plan->branch_count));

        own->tasks[index] = (struct task){index, parts, wave_of(own, index)};
        if (solver->prepare && !conditions->only_queues)
            own->tasks[index].prepared = solver->prepare(step->thunk, &own->jit);
        if (index >= plan->packing_steps)
            own->by_wave[index - plan->packing_steps] = own->tasks[index];
    }

    if (own->jit.was_refused)
        device_warn(own->base.device, "this process may not execute generated code, so OpenBLAS "
                                      "runs the products that were planned for LIBXSMM");

    qsort(own->by_wave, (size_t)(plan->steps.count - plan->packing_steps), sizeof(struct task),
          compare_waves);
    own->calls_openblas = openblas_callers > 0 || own->jit.was_refused;

    int granted = openblas_callers;
    TRY(openblas_reserve_buffers(&granted));
    own->is_serial = granted < openblas_callers;
    return NULL;
}

dotrt_error *cpu_prepare(struct workers *workers, dotrt_device *device,
                         const struct conditions *conditions, struct prepared **prepared) {
    size_t count = (size_t)conditions->plan->steps.count;
    struct cpu_prepared *own = calloc(1, sizeof *own + 2 * count * sizeof(struct task));
    REQUIRE_MEMORY(own);

    own->base = (struct prepared){device, .plan = conditions->plan};
    own->workers = workers;
    own->by_wave = own->tasks + count;

    return HAND_OVER(prepare_tasks(own, conditions), &own->base, prepared, cpu_release_prepared);
}

void cpu_release_prepared(struct prepared *prepared) {
    jit_release(&((struct cpu_prepared *)prepared)->jit);
    free(prepared);
}

/* ---- Running --------------------------------------------------------------------------------- */

struct batch {
    const struct execution *execution;
    const struct task *tasks;
};

static const struct step *step_of(const struct execution *execution, const struct task *task) {
    return &execution->prepared->plan->steps.items[task->step];
}

static void run_share(const struct execution *execution, const struct task *task, size_t part) {
    const struct step *step = step_of(execution, task);
    char *workspace = execution->addresses->workspaces[step->branch];
    struct share share = {execution->addresses,
                          part > 0 && workspace ? workspace + part * share_bytes(step->thunk)
                                                : workspace,
                          (int)part, (int)max64(1, task->parts), task->prepared};

    struct fixed_thunk storage;
    const struct thunk *thunk =
        step->varies ? thunk_at_sizes(step->thunk, execution->addresses->sizes, &storage)
                     : step->thunk;
    solver_of(thunk)->run(thunk, &share);
}

static void run_part(void *context, size_t index) {
    const struct batch *batch = context;
    run_share(batch->execution, batch->tasks, index);
}

static void run_whole(void *context, size_t index) {
    const struct batch *batch = context;
    run_share(batch->execution, &batch->tasks[index], 0);
}

/* A fork must wait for OpenBLAS calls, because OpenBLAS holds locks of its own and stops its
 * threads at a fork. */
static void run_on_workers(const struct execution *execution, worker_task *work,
                           const struct task *tasks, int count) {
    const struct cpu_prepared *prepared = (const struct cpu_prepared *)execution->prepared;
    struct batch batch = {execution, tasks};

    if (prepared->calls_openblas)
        fork_block();
    for (int i = 0; prepared->is_serial && i < count; i++)
        work(&batch, (size_t)i);
    if (!prepared->is_serial)
        workers_run(prepared->workers, work, &batch, count);
    if (prepared->calls_openblas)
        fork_unblock();
}

dotrt_error *cpu_run_collective(const struct execution *execution, const struct thunk *step) {
    struct copy left;
    TRY(run_collective(execution, step, NULL, &left));

    if (left.bytes > 0)
        memcpy(left.to, left.from, left.bytes);
    return NULL;
}

static dotrt_error *run_task(const struct execution *execution, const struct task *task) {
    const struct thunk *step = step_of(execution, task)->thunk;
    const dotrt_program *program = execution->prepared->plan->given;

    if (step->kind == THUNK_CUSTOM)
        TRY(program_blame(program, step->source, run_custom_call(execution, step, NULL)));
    else if (step->kind == THUNK_COLLECTIVE)
        TRY(program_blame(program, step->source, cpu_run_collective(execution, step)));
    else if (step->kind != THUNK_CONTROL)
        run_on_workers(execution, run_part, task, (int)max64(1, task->parts));
    return NULL;
}

/* Counts the unsplit tasks at the start of this wave. Returns 0 if together they are too short to
 * be worth several threads. */
static int count_together(const struct execution *execution, const struct task *tasks, int left) {
    double seconds = 0;
    int count = 0;

    for (; count < left && tasks[count].wave == tasks->wave && tasks[count].parts == 1; count++)
        seconds += step_of(execution, &tasks[count])->thunk->seconds;
    return seconds >= 2 * shortest_share_seconds ? count : 0;
}

dotrt_error *cpu_enqueue(const struct execution *execution, int first, int end, void *stream) {
    const struct cpu_prepared *prepared = (const struct cpu_prepared *)execution->prepared;
    const dotrt_plan *plan = prepared->base.plan;
    bool is_whole_run = first == plan->packing_steps && end == plan->steps.count;
    const struct task *tasks = is_whole_run ? prepared->by_wave : prepared->tasks + first;
    (void)stream;

    for (int done = 0; done < end - first;) {
        int together =
            is_whole_run ? count_together(execution, tasks + done, end - first - done) : 0;

        if (together > 0)
            run_on_workers(execution, run_whole, tasks + done, together);
        else
            TRY(run_task(execution, &tasks[done]));
        done += (int)max64(1, together);
    }
    return NULL;
}
