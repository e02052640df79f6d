#pragma once

#include "thunks/plan.h"

/* Cuts k into parts of this depth. steps[0] is a product that stores each part's sums in a new
 * buffer, and steps[1] an expression that adds them up in a fixed order and runs the epilogue.
 * False if the nest is full. */
bool product_split_k(dotrt_plan *plan, struct arena *arena, const struct thunk *product,
                     int64_t split_k_depth, struct thunk *steps[2]);
