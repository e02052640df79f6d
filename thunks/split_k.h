/* Split-K, which a solver offers when a product has too few output tiles to fill the SMs. */
#pragma once

#include "thunks/plan.h"
#include "thunks/product.h"

/* Cuts k into slices of `split_k_depth`. steps[0] is a product that stores each slice's partial
 * sums in a new buffer. steps[1] is an expression that adds the partial sums in a fixed order, so
 * the result is deterministic, and then runs the epilogue. Returns false if the nest or the
 * expression has no room. */
bool product_split_k(dotrt_plan *plan, struct arena *arena, const struct thunk *product,
                     int64_t split_k_depth, struct thunk *steps[2]);

/* The two halves of product_split_k, between which split-KV changes the reduction. */
struct split {
    struct thunk *gemm, *reduction; /* until split_finish, both have the product's axes */
    int axis;                       /* and this one, for the parts */
    int sums[MAX_DOTS];             /* the nodes that add up the parts */
};

bool split_begin(dotrt_plan *plan, struct arena *arena, const struct thunk *product, symint parts,
                 struct split *split);
void split_finish(struct arena *arena, const struct split *split);
