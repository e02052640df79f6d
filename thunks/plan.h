/* A plan: the thunk tree, its leaves as scheduled steps, and a place for every buffer. */
#pragma once

#include "ir/passes/statistics.h"
#include "ir/program.h"
#include "layout/offsets.h"
#include "thunks/select/tuning.h"
#include "thunks/target.h"

/* What a caller's buffer is assumed to be aligned to. Binding a less aligned one is slower. */
enum {
    PORT_ALIGNMENT = 16
};

/* The steps are in an order in which they can run one by one. */
struct step {
    const struct thunk *thunk;
    int branch;
    LIST(int) waits;      /* steps on other branches that must finish first */
    struct clock start;   /* for each branch, one more than its last step that is sure to be done */
    double estimated_end; /* in seconds since the start of the run */
};

/* Where an instruction's value can be seen while the plan runs. */
struct value_location {
    int step; /* it is whole after this step; -1 if it never reaches memory */
    const struct view *view;
};

/* A step's time alone, and its place on a timeline of such times. */
struct measurement {
    double start, seconds;
};

struct dotrt_plan {
    struct references references;
    struct arena arena;
    dotrt_program *program; /* as it was given */
    struct target target;
    dotrt_plan_options options; /* with its own strings, and no dump */
    bool is_dynamic; /* one of the plans of a program with named dimensions, which share kernels */

    struct tuning *tuning; /* NULL unless it uses tuning results */
    const char *notice;    /* how it departs from what was saved, or from XLA; usually NULL */
    struct pass_statistics statistics;

    LIST(struct buffer) buffers;
    struct thunk root;
    LIST(struct step) steps;
    int packing_steps; /* the first ones write the packed buffers, and are no part of a run */
    int branch_count;
    int64_t arena_bytes;
    int64_t least_bytes; /* of workspace: that, and what the solvers cannot do without */

    struct value_location *value_locations; /* for each instruction of the program */

    /* Of a timed plan, which borrows every field from `program` on from the untimed one. */
    dotrt_plan *untimed;
    struct measurement *measurements; /* for each step */
};

dotrt_error *plan_compile(dotrt_program *program, const struct target *target,
                          const dotrt_plan_options *options, struct tuning *tuning,
                          dotrt_plan **plan);

/* Plans a program with named dimensions again, for these sizes. A `serial` plan has one branch and
 * no tuning, and so reuses more memory. */
dotrt_error *plan_resize(const dotrt_plan *general, const int64_t *sizes, bool serial,
                         dotrt_plan **plan);

/* Plans the same again, with other tuning results. */
dotrt_error *plan_retune(const dotrt_plan *like, struct tuning *tuning, dotrt_plan **plan);

/* The same plan, with these seconds for its steps. */
dotrt_error *plan_with_times(dotrt_plan *plan, const double *seconds, dotrt_plan **timed);

/* True once compile.c has found that the plan exceeds the workspace limit. Passes then skip the
 * optimisations that keep more intermediates alive at once. */
static inline bool plan_is_short_of_memory(const dotrt_plan *plan) {
    return plan->target.strip_bytes > 0;
}

/* Returns the new buffer's number. */
int plan_add_buffer(dotrt_plan *plan, enum buffer_kind kind, const char *name, int64_t bytes);

static inline struct buffer *plan_buffer(const dotrt_plan *plan, int buffer) {
    return &plan->buffers.items[buffer];
}

/* The buffer whose memory an access touches; negative if it has none. */
static inline int plan_host(const dotrt_plan *plan, const struct access *access) {
    return access->buffer < 0 ? access->buffer : plan_buffer(plan, access->buffer)->host;
}

/* True if two accesses of one thunk are in place. Those at other offsets of a buffer are apart. */
static inline bool plan_same_start(const dotrt_plan *plan, const struct access *a,
                                   const struct access *b) {
    return plan_host(plan, a) == plan_host(plan, b) && a->offset == b->offset;
}

/* The first access of the thunk that writes the same memory as this one, or else itself. */
int plan_writing_access(const dotrt_plan *plan, const struct thunk *thunk, int access);

/* True if no step of a run writes what the access reads. */
bool plan_only_reads(const dotrt_plan *plan, const struct access *access);

/* True if the thunk writes a packed buffer. */
bool plan_packs(const dotrt_plan *plan, const struct thunk *thunk);

/* For each step, a chain of the instructions that it completes, counted from 1. `first_after` is by
 * step and starts as zeros, which end a chain; `next_after` is by instruction. */
void plan_chain_value_locations(const dotrt_plan *plan, int *first_after, int *next_after);
