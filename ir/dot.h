/* What a dot's dimension numbers and types mean. */
#pragma once

#include "ir/ops.h"

/* The dimensions of an operand that are neither batch nor contracting, in order. */
int dot_free_dims(int rank, struct int_list batch, struct int_list contracting, int64_t *free_dims);

/* The type that the operands are converted to, and the products summed in. Integers are summed in
 * the result's type, which wraps to the same answer as any wider one. */
dotrt_type dot_accumulator(dotrt_type lhs, dotrt_type rhs, dotrt_type result,
                           enum algorithm algorithm);
