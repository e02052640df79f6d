/* What a gather's dimension numbers say about its result, and a scatter's about its updates. */
#pragma once

#include "ir/ops.h"

/* The dimensions of the operand and of the indices from which a result dimension comes, or -1. A
 * dimension that both arrays have is a batching dimension. */
struct gather_dim {
    int of_operand, of_indices;
};

/* Describes each dimension of a result of this rank. The attributes must have been verified. */
void gather_describe(const struct attributes *gather, int rank, struct gather_dim *dims);

/* True if updates that differ only along this dimension may go to the same element. That holds for
 * a list of indices, and for a window that the indices move, since two such windows may overlap. */
static inline bool scatter_may_collide(const struct attributes *scatter, struct gather_dim dim) {
    return dim.of_operand < 0 || int_list_find(scatter->start_index_map, dim.of_operand) >= 0;
}
