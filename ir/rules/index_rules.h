/* What a gather's dimension numbers say about its result. */
#pragma once

#include "ir/ops.h"

/* The dimensions of the operand and of the indices from which a result dimension comes, or -1. A
 * dimension that both arrays have is a batching dimension. */
struct gather_dim {
    int of_operand, of_indices;
};

/* Describes each dimension of a result of this rank. The attributes must have been verified. */
void gather_describe(const struct attributes *gather, int rank, struct gather_dim *dims);
