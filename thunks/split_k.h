/* Split-K, which a solver offers when a product has too few output tiles to fill the SMs. */
#pragma once

#include "thunks/plan.h"

/* Cuts k into slices of `split_k_depth`. steps[0] is a product that stores each slice's partial
 * sums in a new buffer. steps[1] is an expression that adds the partial sums in a fixed order, so
 * the result is deterministic, and then runs the epilogue. Returns false if the nest or the
 * expression has no room. */
bool product_split_k(dotrt_plan *plan, struct arena *arena, const struct thunk *product,
                     int64_t split_k_depth, struct thunk *steps[2]);
