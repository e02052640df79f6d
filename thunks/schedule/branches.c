/* List scheduling of steps on branches, which become the parallel branches of the CUDA graph. The
 * steps keep their order. Each step goes to the branch where it is estimated to start soonest, and
 * waits only for the steps whose memory it touches. */
#include "thunks/passes.h"

#include <math.h>

#include "base/numbers.h"
#include "thunks/select/collective_cost.h"

enum {
    DEFAULT_BRANCHES = 8,
    LINKS_BRANCH = 1, /* reserved for collectives, so that they overlap computation */

    /* In multiples of the launch time: how long a step leaves the GPU idle as it starts, and the
     * length from which a step fills the GPU and gains nothing from running beside others. */
    LAUNCHES_TO_START = 2,
    LAUNCHES_TO_FILL_DEVICE = 40,
};

/* A plan with many branches loses PDL at every step, and its long steps overlap less than their
 * estimates suggest. So the gain must also exceed this share of the run. */
static const double least_gain_of_many = 0.02;

/* For one buffer's memory, each branch's latest step that wrote it and latest step that read it. */
struct history {
    struct clock written, read;
};

/* Every rank must run its collectives in the same order. So each collective counts as a write of
 * one imaginary buffer, which stands for the interconnect. */
static int links_buffer(const dotrt_plan *plan) {
    return plan->buffers.count;
}

/* The start and the end of a region are barriers. Each writes another imaginary buffer, which every
 * other step reads. */
static int control_buffer(const dotrt_plan *plan) {
    return links_buffer(plan) + 1;
}

static struct history *new_histories(const struct planner *planner) {
    return NEW_ARRAY(planner->scratch, struct history, control_buffer(planner->plan) + 1);
}

static struct clock conflicts(const dotrt_plan *plan, const struct history *histories,
                              const struct thunk *thunk) {
    struct clock needed = histories[control_buffer(plan)].written;
    if (thunk_region(thunk))
        clock_join(&needed, &histories[control_buffer(plan)].read);
    if (thunk_communicates(thunk))
        clock_join(&needed, &histories[links_buffer(plan)].written);

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int storage = plan_storage(plan, thunk_access(thunk, i));
        if (storage == INDEX_BUFFER)
            continue;

        clock_join(&needed, &histories[storage].written);
        if (thunk_access(thunk, i)->writes)
            clock_join(&needed, &histories[storage].read);
    }
    return needed;
}

static void record(const dotrt_plan *plan, struct history *histories, int index) {
    const struct step *step = &plan->steps.items[index];
    struct history *control = &histories[control_buffer(plan)];

    (thunk_region(step->thunk) ? &control->written : &control->read)->finished[step->branch] =
        index + 1;
    if (thunk_communicates(step->thunk))
        histories[links_buffer(plan)].written.finished[step->branch] = index + 1;

    FOR_EACH(const struct access *, access, step->thunk->nest.accesses) {
        int storage = plan_storage(plan, access);
        if (storage == INDEX_BUFFER)
            continue;

        struct clock *clock =
            access->writes ? &histories[storage].written : &histories[storage].read;
        clock->finished[step->branch] = index + 1;
    }
}

/* `ends` holds the estimated end of each step. Steps are counted from 1, as in a clock, and ends[0]
 * is the start of the run. */
struct timeline {
    double *ends;
    struct clock tails; /* each branch's latest step */
    int branch_count;
    int reserved; /* a branch that is not to be chosen, or -1 */
};

/* Prefers a branch that ends in one of the step's dependencies, which saves a wait. Otherwise takes
 * the first branch on which the step can start soonest, which keeps the branches few. */
static int choose_branch(const struct timeline *timeline, const struct clock *needed,
                         double ready) {
    const int *tails = timeline->tails.finished;
    int best = 0;

    for (int branch = 0; branch < timeline->branch_count; branch++) {
        if (branch != timeline->reserved && tails[branch] > 0 &&
            needed->finished[branch] == tails[branch])
            return branch;
    }
    for (int branch = 1; branch < timeline->branch_count; branch++) {
        if (branch != timeline->reserved &&
            fmax(timeline->ends[tails[branch]], ready) < fmax(timeline->ends[tails[best]], ready))
            best = branch;
    }
    return best;
}

/* Assigns the steps to this many branches, and returns the estimated time of a run. Branches hide
 * the launch latency of each step, but share the GPU for the rest of the step. */
static double spread_steps(const struct planner *planner, int branch_count) {
    dotrt_plan *plan = planner->plan;
    struct history *histories = new_histories(planner);
    struct timeline timeline = {
        .ends = NEW_ARRAY(planner->scratch, double, plan->steps.count + 1),
        .branch_count = branch_count,
        .reserved = plan_communicates(plan) ? LINKS_BRANCH : -1,
    };
    double longest = 0, device_busy = 0;

    for (int index = plan->packing_steps; index < plan->steps.count; index++) {
        struct step *step = &plan->steps.items[index];
        struct clock needed = conflicts(plan, histories, step->thunk);
        double seconds = step->thunk->seconds;

        double ready = 0;
        for (int branch = 0; branch < branch_count; branch++)
            ready = fmax(ready, timeline.ends[needed.finished[branch]]);

        bool communicates = thunk_communicates(step->thunk);
        bool fills_device = seconds >= LAUNCHES_TO_FILL_DEVICE * plan->target.launch_seconds;

        if (communicates)
            step->branch = branch_count > LINKS_BRANCH ? LINKS_BRANCH : 0;
        else
            step->branch = fills_device || thunk_region(step->thunk)
                               ? 0
                               : choose_branch(&timeline, &needed, ready);
        record(plan, histories, index);

        int *tail = &timeline.tails.finished[step->branch];
        timeline.ends[index + 1] = fmax(ready, timeline.ends[*tail]) + step->repeats * seconds;
        *tail = index + 1;

        longest = fmax(longest, timeline.ends[index + 1]);
        if (!communicates)
            device_busy +=
                step->repeats * fmax(0, seconds - LAUNCHES_TO_START * plan->target.launch_seconds);
    }
    return fmax(longest, device_busy);
}

dotrt_error *assign_branches(struct planner *planner) {
    const struct target *target = &planner->plan->target;
    int64_t allowed =
        planner->options->max_branches ? planner->options->max_branches : DEFAULT_BRANCHES;
    int many = (int)min64(allowed, target->max_branches);
    int few = (int)min64(many, target->cheap_branches);

    if (planner->request->branches > 0) {
        spread_steps(planner, planner->request->branches);
        return NULL;
    }

    if (plan_communicates(planner->plan)) {
        double serial = spread_steps(planner, 1);
        if (!target->overlaps_links)
            return NULL;
        if (spread_steps(planner, few) >= serial)
            few = 1;
    }

    double with_few = spread_steps(planner, few);
    if (many > few && spread_steps(planner, many) + target->branching_seconds >=
                          (1 - least_gain_of_many) * with_few)
        spread_steps(planner, few);
    return NULL;
}

static struct clock end_of(const dotrt_plan *plan, int index) {
    const struct step *step = &plan->steps.items[index];
    struct clock end = step->start;
    end.finished[step->branch] = index + 1;
    return end;
}

/* Returns the latest step that is needed and not yet known to have finished, or -1. */
static int latest_missing(const struct clock *known, const struct clock *needed) {
    int latest = 0;
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        if (needed->finished[branch] > known->finished[branch] && needed->finished[branch] > latest)
            latest = needed->finished[branch];
    }
    return latest - 1;
}

static double estimated_start(const dotrt_plan *plan, const struct clock *start) {
    double latest = 0;
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        if (start->finished[branch] > 0)
            latest = fmax(latest, plan->steps.items[start->finished[branch] - 1].estimated_end);
    }
    return latest;
}

dotrt_error *find_waits(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct history *histories = new_histories(planner);
    struct clock reached[MAX_BRANCHES] = {0};
    plan->branch_count = 1;

    for (int index = plan->packing_steps; index < plan->steps.count; index++) {
        struct step *step = &plan->steps.items[index];
        struct clock needed = conflicts(plan, histories, step->thunk);
        step->start = reached[step->branch];

        for (int awaited; (awaited = latest_missing(&step->start, &needed)) >= 0;) {
            struct clock end = end_of(plan, awaited);
            clock_join(&step->start, &end);
            APPEND(&plan->arena, &step->waits, awaited);
        }

        reached[step->branch] = end_of(plan, index);
        step->estimated_end =
            estimated_start(plan, &step->start) + step->repeats * step->thunk->seconds;
        if (step->branch >= plan->branch_count)
            plan->branch_count = step->branch + 1;
        record(plan, histories, index);
    }
    return NULL;
}
