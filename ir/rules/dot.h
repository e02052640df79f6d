/* What a dot's dimension numbers and types mean. */
#pragma once

#include "ir/ops.h"

/* The elements along k that share a scale, in the OCP's microscaling formats such as MXFP8. */
enum {
    MX_BLOCK = 32
};

/* Lists the free dimensions of operand 0 or 1, which are neither batch, contracting nor group
 * dimensions. Returns their number. */
int dot_free_dims(const struct attributes *dot, int operand, int rank, int64_t *free_dims);

/* Returns the accumulator type, to which the operands are converted and in which the products are
 * summed. Integers accumulate in the result's type, which wraps to the same answer as any wider
 * type. */
dotrt_type dot_accumulator(dotrt_type lhs, dotrt_type rhs, dotrt_type result,
                           enum algorithm algorithm);

/* Returns the 16-bit type to which the algorithm rounds an operand, or else the operand's own type.
 */
dotrt_type dot_rounded_type(dotrt_type operand, enum algorithm algorithm);

/* The role of the lhs dimension that a ragged dot cuts into groups. */
enum ragged_mode {
    RAGGED_ROWS,        /* each group of rows has its own rhs matrix, as in MoE */
    RAGGED_CONTRACTING, /* each group gives its own result matrix */
    RAGGED_BATCH,       /* the groups do not affect the result */
};

enum ragged_mode ragged_mode(const struct attributes *dot);

/* Lists the lhs dimensions that index multidimensional group sizes: the batch dimensions, and then
 * the dimensions that have the ragged dimension's role and precede that dimension. Returns their
 * number. */
int ragged_prefix_dims(const struct attributes *dot, int lhs_rank, int64_t *prefix_dims);

/* These functions say whether a dot may use TF32, or fp8's fast accumulation. The dot's own
 * algorithm decides if set, and otherwise the options, which may be NULL. */
bool dot_may_use_tf32(const struct attributes *dot, const dotrt_plan_options *options);
bool dot_may_accumulate_fast(const struct attributes *dot, const dotrt_plan_options *options);

/* Returns how many products of bf16 parts may stand in for one f32 product: 3, 6 or 9. Returns 0 if
 * the dot asks for plain f32 arithmetic. */
int dot_bf16_products(const struct attributes *dot);
