/* A plan is what the compiler puts out, and the runtime takes in: the tree of thunks, its leaves as
 * scheduled steps, and a place in memory for every buffer. A finished plan never changes. */
#pragma once

#include "ir/passes/statistics.h"
#include "ir/program.h"
#include "layout/offsets.h"
#include "thunks/select/tuning.h"
#include "thunks/target.h"

/* The planner assumes that a caller's buffers have this alignment in bytes. A less aligned buffer
 * still works, but may get slower kernels. */
enum {
    PORT_ALIGNMENT = 16
};

/* A step is a leaf with its place in the schedule. A branch is a chain of steps that run in order,
 * like a stream, and becomes a parallel branch of the CUDA graph. The plan lists its steps in an
 * order in which they could also run one by one. */
struct step {
    const struct thunk *thunk;
    int branch;
    LIST(int) waits;      /* steps on other branches that must finish first */
    struct clock start;   /* a vector clock of the steps that are sure to have finished by then */
    double estimated_end; /* in seconds since the start of the run */
};

/* Where diagnostics can read an instruction's value while the plan runs. */
struct value_location {
    int step; /* the value is complete after this step; -1 if it never reaches memory */
    const struct view *view;
};

/* A step's time when run alone, and its start on a timeline made of such times. */
struct measurement {
    double start, seconds;
};

struct dotrt_plan {
    struct references references;
    struct arena arena;
    dotrt_program *program; /* as the user gave it, before any pass */
    struct target target;

    /* A copy that owns its strings, without `target` and `dump_after`. */
    dotrt_plan_options options;

    bool is_dynamic; /* the program has named dimensions, so plans for its sizes share kernels */

    struct tuning *tuning; /* NULL unless the plan uses tuning results */
    const char *notice; /* how the plan differs from the saved one, or from XLA's; usually NULL */
    struct pass_statistics statistics;

    LIST(struct buffer) buffers;
    struct thunk root;
    LIST(struct step) steps;
    int packing_steps; /* the first steps write the packed buffers, and are no part of a run */
    int branch_count;
    int64_t arena_bytes;
    int64_t least_bytes; /* the least workspace: the arena, plus the scratch that solvers require */

    struct value_location *value_locations; /* for each instruction of the program */

    /* Only a timed plan has these. It shares every field from `program` on with the untimed
     * plan. */
    dotrt_plan *untimed;
    struct measurement *measurements; /* for each step */
};

dotrt_error *plan_compile(dotrt_program *program, const struct target *target,
                          const dotrt_plan_options *options, struct tuning *tuning,
                          dotrt_plan **plan);

/* Plans a program with named dimensions again, for these sizes. A `serial` plan has one branch and
 * ignores tuning results, and so reuses more memory. */
dotrt_error *plan_resize(const dotrt_plan *general, const int64_t *sizes, bool serial,
                         dotrt_plan **plan);

/* Plans the same program with the same options again, but with other tuning results. */
dotrt_error *plan_retune(const dotrt_plan *like, struct tuning *tuning, dotrt_plan **plan);

/* Returns a timed copy of the plan, with these measured seconds for its steps. */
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

/* Returns the buffer whose memory an access touches, which differs from the access's own buffer
 * after an in-place write. The result is negative if the access touches no memory. */
static inline int plan_storage(const dotrt_plan *plan, const struct access *access) {
    return access->buffer < 0 ? access->buffer : plan_buffer(plan, access->buffer)->storage;
}

/* True if two accesses of one thunk start at the same address, as in an in-place update. A thunk's
 * accesses at different offsets of one buffer never overlap. */
static inline bool plan_same_start(const dotrt_plan *plan, const struct access *a,
                                   const struct access *b) {
    return plan_storage(plan, a) == plan_storage(plan, b) && a->offset == b->offset;
}

/* Returns the thunk's first access that writes the same memory as `access`, or else `access`. */
int plan_writing_access(const dotrt_plan *plan, const struct thunk *thunk, int access);

/* True if no step of a run writes what the access reads. */
bool plan_only_reads(const dotrt_plan *plan, const struct access *access);

/* True if the thunk writes a packed buffer. */
bool plan_packs(const dotrt_plan *plan, const struct thunk *thunk);

/* Builds, for each step, a linked list of the instructions whose values the step completes.
 * `first_after` holds the heads by step, and must start as zeros. `next_after` holds the links by
 * instruction. Instructions are counted from 1, so 0 ends a list. */
void plan_chain_value_locations(const dotrt_plan *plan, int *first_after, int *next_after);
