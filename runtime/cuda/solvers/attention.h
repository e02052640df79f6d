/* What the attention solver's two kernels share: attention_sm80.c has the one that loads by
 * cp.async, and attention_sm90.c the warp-specialised one. */
#pragma once

#include "runtime/cuda/solvers/family.h"
#include "thunks/masks.h"

enum attention_schedule {
    ATTENTION_MMA_SYNC,
    ATTENTION_WGMMA,
    ATTENTION_TMA,
};

enum {
    MMA_EXTENT = 16,
    SWIZZLE_WIDTH = 64, /* the elements in a row of a swizzled tile, */
    SWIZZLE_RUN = 8,    /* and those that stay together there */
};

struct attention_problem {
    const struct thunk *thunk;
    const struct target *target;
    struct masks masks;

    /* The scorers, and then one P V, or two of the same width. */
    struct gemm_problem members[MAX_ATTENTION_MEMBERS];
    int scorer_count, member_count;
    bool may_spill; /* the kernel is a last resort */

    int splits;               /* of split-KV, which the members' batch includes; at least 1 */
    struct geometry geometry; /* its tile is that of P V: queries, a value's width, and keys */
};

static inline const struct gemm_problem *attention_pv(const struct attention_problem *problem) {
    return &problem->members[problem->scorer_count];
}

static inline int attention_outputs(const struct attention_problem *problem) {
    return problem->member_count - problem->scorer_count;
}

/* A member's head dimension, as the tensor cores take it. */
static inline int attention_head(const struct attention_problem *problem, int member) {
    return member >= problem->scorer_count ? problem->geometry.tile.n
                                           : (int)round_up(problem->members[member].k, MMA_EXTENT);
}

/* A P V multiplies f32 weights as two bf16 parts. Other members have one part. */
static inline int attention_parts(const struct attention_problem *problem, int member) {
    return 1 + (problem->members[member].operands[ACCESS_LHS].type == DOTRT_F32);
}

/* The tiles of keys that a block visits for one tile of queries, as a guess at the average. */
double attention_visits(const struct attention_problem *problem);

struct attention_kernel {
    /* Fills in the geometry of its config, and shortens the members' vectors to suit it. Returns
     * false if the config cannot run the problem. */
    bool (*lay_out)(struct attention_problem *problem);

    double (*estimate)(const struct attention_problem *problem);

    /* Optional: adds to a member's struct. */
    void (*print_member)(struct kernel *member, const struct attention_problem *problem, int index);

    /* Adds to the struct `form`, which is open, and prints the kernel's statements. They find the
     * members in the variable `all`. */
    void (*print_block)(struct kernel *kernel, const struct attention_problem *problem);
};

extern const struct attention_kernel attention_sm80, attention_sm90;
