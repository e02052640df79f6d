/* What a gather's dimension numbers say about its result. */
#pragma once

#include "ir/ops.h"

/* Where a dimension of the result comes from; -1 for an array that lacks it. One that both have is
 * a batch that they share. */
struct gather_dim {
    int of_operand, of_indices;
};

/* For verified attributes, and a result of this rank. */
void gather_describe(const struct attributes *gather, int rank, struct gather_dim *dims);
