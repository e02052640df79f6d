/* Split-KV (flash decoding), which a solver offers when an attention has too few tiles of queries
 * to fill the SMs. */
#pragma once

#include "thunks/plan.h"

/* True for an attention with a softmax that stores no row statistics. */
bool attention_can_split(const struct thunk *attention);

/* steps[0] is an attention in which each of `splits` parts stores its output, maximum and sum.
 * steps[1] is an expression that merges the parts in a fixed order, and then runs the epilogue.
 * Returns false if a nest has no room. */
bool attention_split_kv(dotrt_plan *plan, struct arena *arena, const struct thunk *attention,
                        int splits, struct thunk *steps[2]);
