/* Walks the steps of a run through its loops and conditionals. Eager runs, graph captures and
 * diagnostics share the walk, and differ in what they do with each range of steps. */
#pragma once

#include "runtime/backend.h"

struct step_walk {
    /* Runs steps among which no region starts or ends, or else one start or end alone. A region's
     * start and end are visited in each iteration. The execution has that iteration's addresses. */
    dotrt_error *(*run)(struct step_walk *walk, const struct execution *execution, int first,
                        int end);

    /* Optional. Takes over a region that has a condition, and calls walk_body for it once. Without
     * this, the host waits for `stream` and reads the condition. */
    dotrt_error *(*run_conditional)(struct step_walk *walk, const struct execution *execution,
                                    int start);

    /* Optional. Called with a region's end once the region is over, however often its body ran. */
    dotrt_error *(*leave)(struct step_walk *walk, const struct execution *execution, int end);
    void *stream;

    bool is_last_iteration; /* at the start of a counted loop */
};

dotrt_error *walk_steps(struct step_walk *walk, const struct execution *execution);

/* Walks the steps strictly between a region's start and its end. */
dotrt_error *walk_body(struct step_walk *walk, const struct execution *execution, int start);

/* Enqueues all the steps of one run. */
dotrt_error *enqueue_steps(const struct execution *execution, void *stream);
