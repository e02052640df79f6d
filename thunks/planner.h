/* The state that the passes share during one run of the pipeline. */
#pragma once

#include "thunks/plan.h"

/* The inputs of one run of the pipeline. compile.c may need several runs for one plan. */
struct compile_request {
    dotrt_program *program;
    const struct target *target;
    const dotrt_plan_options *options;
    struct tuning *tuning; /* optional */
    size_t budget; /* a limit on the workspace that the plan may exceed if it must; 0 for none */

    bool is_body;        /* of a loop or a conditional */
    bool is_quiet;       /* ignore the option `dump_after` */
    const char *without; /* more passes to skip, separated by commas; optional */
    int branches;        /* 0 lets the estimate choose */
};

/* The plan is worthless if the program's symbols have guards afterwards. */
dotrt_error *run_pipeline(const struct compile_request *request, dotrt_plan **plan);

struct estimate_memo {
    double seconds;
    const struct solver *solver; /* not that of a helper step; unknown for a contraction */
};

/* The table behind cached_estimate. */
struct estimates {
    struct table keys;
    LIST(struct estimate_memo) memos;
};

struct planner {
    dotrt_plan *plan;
    struct arena *scratch; /* emptied after each pass */
    const dotrt_plan_options *options;
    const dotrt_program *program; /* after the passes that rewrite the program */
    const struct view **outputs;  /* by instruction: the memory that lowering gave it, or NULL */
    const struct compile_request *request;
    struct arena *trials;   /* holds the steps that try_solvers last made */
    struct arena *sketches; /* for candidates that a pass only estimates; the pass empties it */
    struct estimates *estimates;

    /* --solver: solvers of this name run all that they accept; optional. */
    const struct solver *forced;

    const struct tile_config *forced_config; /* NULL for any */
    int forced_algorithm;                    /* for the dots that pin none; 0 for any */
    bool generates; /* generated kernels may run dots, so products are made */
    bool peels;     /* the pass `peel` will run, so estimates allow for it */
};
