/* Branches. The steps keep their order; each goes where it is estimated to start soonest, and waits
 * only for the steps whose memory it touches. */
#include "thunks/stages.h"

#include <math.h>

/* A step that takes this many launches' time fills the device, and gains nothing from company. */
enum {
    LAUNCHES_TO_FILL_DEVICE = 40,
    DEFAULT_BRANCHES = 8,
};

/* For one buffer's memory, the latest step of each branch that wrote it, and that read it. */
struct history {
    struct clock written, read;
};

static struct clock conflicts(const dotrt_plan *plan, const struct history *histories,
                              const struct thunk *thunk) {
    struct clock needed = {0};

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int host = plan_host(plan, thunk_access(thunk, i));
        if (host == INDEX_BUFFER)
            continue;

        clock_join(&needed, &histories[host].written);
        if (thunk_access(thunk, i)->writes)
            clock_join(&needed, &histories[host].read);
    }
    return needed;
}

static void record(const dotrt_plan *plan, struct history *histories, int index) {
    const struct step *step = &plan->steps.items[index];

    for (int i = 0; i < step->thunk->nest.accesses.count; i++) {
        const struct access *access = thunk_access(step->thunk, i);
        int host = plan_host(plan, access);
        if (host == INDEX_BUFFER)
            continue;

        struct clock *clock = access->writes ? &histories[host].written : &histories[host].read;
        clock->finished[step->branch] = index + 1;
    }
}

/* When each step is estimated to end, counted from 1 as clocks are; ends[0] is the start. */
struct timeline {
    double *ends;
    struct clock tails; /* each branch's latest step */
    int branch_count;
};

/* Continuing a step that it needs saves a wait. Failing that, the first branch that is idle by then
 * keeps their number low. */
static int choose_branch(const struct timeline *timeline, const struct clock *needed,
                         double ready) {
    const int *tails = timeline->tails.finished;
    int best = 0;

    for (int branch = 0; branch < timeline->branch_count; branch++) {
        if (tails[branch] > 0 && needed->finished[branch] == tails[branch])
            return branch;
    }
    for (int branch = 1; branch < timeline->branch_count; branch++) {
        if (fmax(timeline->ends[tails[branch]], ready) < fmax(timeline->ends[tails[best]], ready))
            best = branch;
    }
    return best;
}

dotrt_error *assign_branches(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct history *histories = NEW_ARRAY(planner->scratch, struct history, plan->buffers.count);
    uint32_t allowed = planner->options->max_branches;
    uint32_t possible = (uint32_t)plan->target.max_branches;

    if (allowed == 0)
        allowed = DEFAULT_BRANCHES;

    struct timeline timeline = {
        .ends = NEW_ARRAY(planner->scratch, double, plan->steps.count + 1),
        .branch_count = (int)(allowed < possible ? allowed : possible),
    };

    for (int index = 0; index < plan->steps.count; index++) {
        struct step *step = &plan->steps.items[index];
        struct clock needed = conflicts(plan, histories, step->thunk);

        double ready = 0;
        for (int branch = 0; branch < timeline.branch_count; branch++)
            ready = fmax(ready, timeline.ends[needed.finished[branch]]);

        if (step->thunk->seconds < LAUNCHES_TO_FILL_DEVICE * plan->target.launch_seconds)
            step->branch = choose_branch(&timeline, &needed, ready);

        int *tail = &timeline.tails.finished[step->branch];
        timeline.ends[index + 1] = fmax(ready, timeline.ends[*tail]) + step->thunk->seconds;
        *tail = index + 1;
        record(plan, histories, index);
    }
    return NULL;
}

static struct clock end_of(const dotrt_plan *plan, int index) {
    const struct step *step = &plan->steps.items[index];
    struct clock end = step->start;
    end.finished[step->branch] = index + 1;
    return end;
}

/* The latest step that is needed and not yet known to be done, or -1. */
static int latest_missing(const struct clock *known, const struct clock *needed) {
    int latest = 0;
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        if (needed->finished[branch] > known->finished[branch] && needed->finished[branch] > latest)
            latest = needed->finished[branch];
    }
    return latest - 1;
}

dotrt_error *order_branches(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct history *histories = NEW_ARRAY(planner->scratch, struct history, plan->buffers.count);
    struct clock reached[MAX_BRANCHES] = {0};
    plan->branch_count = 1;

    for (int index = 0; index < plan->steps.count; index++) {
        struct step *step = &plan->steps.items[index];
        struct clock needed = conflicts(plan, histories, step->thunk);
        step->start = reached[step->branch];

        for (int awaited; (awaited = latest_missing(&step->start, &needed)) >= 0;) {
            struct clock end = end_of(plan, awaited);
            clock_join(&step->start, &end);
            plan->steps.items[awaited].awaited = true;
            APPEND(&plan->arena, &step->waits, awaited);
        }

        reached[step->branch] = end_of(plan, index);
        if (step->branch >= plan->branch_count)
            plan->branch_count = step->branch + 1;
        record(plan, histories, index);
    }
    return NULL;
}
