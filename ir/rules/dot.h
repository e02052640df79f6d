/* What a dot's dimension numbers and types mean. */
#pragma once

#include "ir/ops.h"

/* The dimensions of an operand, 0 or 1, that are neither batch, contracting nor group, in order. */
int dot_free_dims(const struct attributes *dot, int operand, int rank, int64_t *free_dims);

/* The type that the operands are converted to, and the products summed in. Integers are summed in
 * the result's type, which wraps to the same answer as any wider one. */
dotrt_type dot_accumulator(dotrt_type lhs, dotrt_type rhs, dotrt_type result,
                           enum algorithm algorithm);

/* The role of the left dimension that a ragged dot cuts into groups. */
enum ragged_mode {
    RAGGED_ROWS,        /* each group of rows meets its own right matrix */
    RAGGED_CONTRACTING, /* each group gives its own result matrix */
    RAGGED_BATCH,       /* the groups change nothing */
};

enum ragged_mode ragged_mode(const struct attributes *dot);

/* The left dimensions that index the group sizes, if those have more than one dimension: the batch
 * dimensions, and then the ones of the ragged dimension's role that come before it. */
int ragged_prefix_dims(const struct attributes *dot, int lhs_rank, int64_t *prefix_dims);

/* What a dot's own algorithm allows, or else the options, which may be NULL. */
bool dot_may_use_tf32(const struct attributes *dot, const dotrt_plan_options *options);
bool dot_may_accumulate_fast(const struct attributes *dot, const dotrt_plan_options *options);
