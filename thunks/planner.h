#pragma once

#include "thunks/plan.h"

/* What one run of the pipeline is asked for. */
struct compile_request {
    dotrt_program *program;
    const struct target *target;
    const dotrt_plan_options *options;
    struct tuning *tuning; /* optional */
    bool is_dynamic;

    bool is_quiet;       /* it dumps nothing */
    const char *without; /* one more pass to skip; optional */
    int branches;        /* 0 lets the estimate choose */
};

dotrt_error *run_pipeline(const struct compile_request *request, dotrt_plan **plan);

struct estimate_memo {
    double seconds;
    const struct solver *solver; /* of the first step; unknown for a contraction */
};

struct estimates {
    struct table keys;
    LIST(struct estimate_memo) memos;
};

struct planner {
    dotrt_plan *plan;
    struct arena *scratch; /* emptied after each pass */
    const dotrt_plan_options *options;
    const dotrt_program *program; /* after its passes */
    const struct view *
        *outputs; /* where each of its instructions writes, if it does; from lowering */
    const struct compile_request *request;
    struct arena *trials;   /* holds what try_solvers last made */
    struct arena *sketches; /* for thunks that a pass only weighs; the pass empties it */
    struct estimates *estimates;
    const struct solver *forced; /* it, or one of its name, runs whatever it can; optional */
    const struct tile_config *forced_config; /* NULL for any */
    int forced_algorithm;                    /* for the dots that pin none; 0 for any */
    bool generates;                          /* products are to be made */
    bool peels;                              /* that pass is to come */
};
