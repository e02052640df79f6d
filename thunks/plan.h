/* A plan is what the compiler puts out, and the runtime takes in: the tree of thunks, its leaves as
 * scheduled steps, and a place in memory for every buffer. A finished plan never changes. */
#pragma once

#include "ir/dynamic/buckets.h"
#include "ir/passes/statistics.h"
#include "layout/offsets.h"
#include "thunks/select/tuning.h"
#include "thunks/target.h"

/* The planner assumes that a caller's buffers have this alignment in bytes. A less aligned buffer
 * still works, but may get slower kernels. */
enum {
    PORT_ALIGNMENT = 16
};

/* Of a GPU's L1 and L2. */
enum {
    CACHE_LINE_BYTES = 128
};

/* A step is a leaf with its place in the schedule. A branch is a chain of steps that run in order,
 * like a stream, and becomes a parallel branch of the CUDA graph. The plan lists its steps in an
 * order in which they could also run one by one. */
struct step {
    const struct thunk *thunk;
    int branch;
    LIST(int) waits;      /* steps on other branches that must finish first */
    struct clock start;   /* a vector clock of the steps that are sure to have finished by then */
    bool varies;          /* the thunk depends on a named dimension */
    double estimated_end; /* in seconds since the start of the run */

    int partner;    /* of a region's start or end: the step at the other end */
    double repeats; /* how often the counted loops around the step run it */
};

/* Where diagnostics can read an instruction's value while the plan runs. */
struct value_location {
    int step; /* the value is complete after this step; -1 if it never reaches memory */
    const struct view *view;
};

/* The values of a program, or of the body of one region. */
struct located_values {
    dotrt_program *program;           /* after the pass `control-flow` */
    struct value_location *locations; /* for each instruction */
    int start; /* the region's first step, at which its parameters are ready; -1 for the program */
};

/* A step's time when run alone, and its start on a timeline made of such times. */
struct measurement {
    double start, seconds;
};

struct dotrt_plan {
    struct references references;
    struct arena arena;
    dotrt_program *program; /* before any pass; with named dimensions, the program for one bucket */
    struct target target;

    /* A copy that owns its strings, without `target` and `dump_after`. */
    dotrt_plan_options options;

    dotrt_program *given; /* the user's program, which `program` is or keeps alive */

    struct tuning *tuning; /* NULL unless the plan uses tuning results */
    const char *notice; /* how the plan differs from the saved one, or from XLA's; usually NULL */
    struct pass_statistics statistics;

    LIST(struct buffer) buffers;
    struct thunk root;
    LIST(struct step) steps;
    int packing_steps; /* the first steps write the packed buffers, and are no part of a run */
    int branch_count;
    int64_t arena_bytes;
    size_t budget;       /* see plan_for_bucket */
    int64_t least_bytes; /* the least workspace: the arena, plus the scratch that solvers require */

    LIST(struct located_values) values; /* the program's, and then each body's */
    LIST(dotrt_plan *) bodies;        /* whose thunks the steps share their nodes and names with */
    bool has_regions, has_conditions; /* the latter if the device decides whether a body runs */

    /* Only plan_at_sizes sets this: the bucket's plan, with which this one shares all that is
     * fixed. */
    dotrt_plan *symbolic;

    /* Only a timed plan has these. It shares every field from `program` on with the untimed
     * plan. */
    dotrt_plan *untimed;
    struct measurement *measurements; /* for each step */
};

/* A program with named dimensions is planned for the bucket that holds its bounds. */
dotrt_error *plan_compile(dotrt_program *program, const struct target *target,
                          const dotrt_plan_options *options, struct tuning *tuning,
                          dotrt_plan **plan);

/* Plans the same program for the bucket that holds these sizes. The plan tries to fit a workspace
 * of `budget` bytes, unless that is 0. `bucket` is optional, and is set even if the program is
 * invalid at the sizes.
 */
dotrt_error *plan_for_bucket(const dotrt_plan *like, const int64_t *sizes, size_t budget,
                             struct size_range *bucket, dotrt_plan **plan);

/* Returns a plan in which every symint is evaluated at these sizes, for diagnostics to read. */
dotrt_error *plan_at_sizes(dotrt_plan *plan, const int64_t *sizes, dotrt_plan **fixed);

static inline bool plan_has_buckets(const dotrt_plan *plan) {
    return plan->given->dimensions.count > 0;
}

static inline dotrt_plan *plan_retain(dotrt_plan *plan) {
    references_add(&plan->references);
    return plan;
}

/* Plans the same program with the same options again, but with other tuning results. */
dotrt_error *plan_retune(const dotrt_plan *like, struct tuning *tuning, dotrt_plan **plan);

/* Returns a new plan with the same fields from `program` on, or NULL if memory ran out. */
dotrt_plan *plan_share(const dotrt_plan *plan);

/* Returns a timed copy of the plan, with these measured seconds for its steps. */
dotrt_error *plan_with_times(dotrt_plan *plan, const double *seconds, dotrt_plan **timed);

/* True once compile.c has found that the plan exceeds the workspace limit. Passes then skip the
 * optimisations that keep more intermediates alive at once. */
static inline bool plan_is_short_of_memory(const dotrt_plan *plan) {
    return plan->target.strip_bytes > 0;
}

/* Returns the new buffer's number. */
int plan_add_buffer(dotrt_plan *plan, enum buffer_kind kind, const char *name, symint bytes);

/* Parameter i is buffer i, and the results follow. */
static inline int plan_port_buffer(const dotrt_plan *plan, dotrt_side side, int number) {
    return side == DOTRT_PARAMETERS ? number
                                    : plan->program->ports[DOTRT_PARAMETERS].count + number;
}

static inline struct buffer *plan_buffer(const dotrt_plan *plan, int buffer) {
    return &plan->buffers.items[buffer];
}

/* Returns the buffer whose memory an access touches, which differs from the access's own buffer
 * after an in-place write. The result is negative if the access touches no memory. */
static inline int plan_storage(const dotrt_plan *plan, const struct access *access) {
    return access->buffer < 0 ? access->buffer : plan_buffer(plan, access->buffer)->storage;
}

/* Returns the buffer that owns a buffer's memory, through any in-place write and any window. */
int plan_host(const dotrt_plan *plan, int buffer);

/* True if two accesses of one thunk start at the same address, as in an in-place update. A thunk's
 * accesses at different offsets of one buffer never overlap. */
static inline bool plan_same_start(const dotrt_plan *plan, const struct access *a,
                                   const struct access *b) {
    return plan_storage(plan, a) == plan_storage(plan, b) && sym_equal(a->offset, b->offset);
}

/* Returns the thunk's first access that writes the same memory as `access`, or else `access`. */
int plan_writing_access(const dotrt_plan *plan, const struct thunk *thunk, int access);

/* True if no step of a run writes what the access reads. */
bool plan_only_reads(const dotrt_plan *plan, const struct access *access);

/* True if the thunk writes a packed buffer. */
bool plan_packs(const dotrt_plan *plan, const struct thunk *thunk);

/* A value that a step completes. */
struct completed_value {
    const struct located_values *values;
    int value;
    struct completed_value *next;
};

/* Returns, for each step, a linked list of the values that the step completes. */
struct completed_value **plan_list_completed(struct arena *arena, const dotrt_plan *plan);
