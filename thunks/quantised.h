/* Recognises a product's operand that is stored in 8 bits or fewer, and whose prologue dequantises
 * it: (stored - zero) * scale + bias. A kernel can then load the stored elements as they are. */
#pragma once

#include "thunks/product.h"

enum {
    FP8_BLOCK = 128,
    SHORTEST_WEIGHT_BLOCK = 32,
};

enum term {
    TERM_SCALE,
    TERM_ZERO,
    TERM_BIAS,
    TERM_COUNT,
};

struct quantised {
    dotrt_type stored;
    int loads[MAX_DOTS];             /* the node of each dot's stored elements */
    int terms[MAX_DOTS][TERM_COUNT]; /* the nodes for each dot; -1 if the term is absent */

    bool is_unpacked;     /* those nodes are no loads, but masks of wider words, as in GPTQ */
    bool computes_in_f32; /* and not in the operand's 16-bit type */
    bool zero_is_small;   /* the zero point is an integer of at most 64 in magnitude */

    /* The terms are constant over aligned blocks of this many k, and of this many rows or columns.
     * Both are powers of two. */
    int64_t block_depth, block_lines;
};

/* A quick test of a product or an expression: does it load a narrow type, or mask integers? */
bool may_read_quantised(const struct thunk *thunk);

/* Returns false unless the operand, ACCESS_LHS or ACCESS_RHS, has this form in all the dots alike.
 * A bare load has it too. */
bool match_quantised(const struct thunk *product, int side, struct quantised *operand);

/* The same for weights that kernels/gemm/dequantize.cuh can decode, in blocks of at least
 * SHORTEST_WEIGHT_BLOCK k. */
bool match_narrow_weights(const struct thunk *product, int side, struct quantised *operand);

/* The same for weights that product_repack_weights can make so, which may be unpacked. */
bool match_repackable_weights(const struct thunk *product, int side, struct quantised *operand);

/* Matches both operands of a product that the fp8 tensor cores may multiply. A scale must be
 * constant over FP8_BLOCK k, and the dot must allow it to stay apart from its operand. */
bool match_fp8(const struct thunk *product, struct quantised operands[2]);

static inline bool quantised_has(const struct quantised *operand, enum term term) {
    return operand->terms[0][term] >= 0;
}

/* Marks the nodes that compute the terms. */
void quantised_mark_terms(const struct thunk *product, const struct quantised *operand,
                          bool marks[MAX_NODES]);

/* True if any of the marked nodes loads an access that moves along the axis. */
bool marked_loads_move(const struct thunk *product, const bool *marks, int axis);
