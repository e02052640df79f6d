/* Tells the passes that run before `attention` which contractions it may fuse, so that they do not
 * arrange those for a library. */
#pragma once

#include "thunks/planner.h"

/* True for a batched contraction in 16 bits, on a target that has attention kernels. */
bool may_be_attention(const struct planner *planner, const struct thunk *contraction);

/* Marks the buffers that may hold scores or weights: those that an expression with an exponential
 * passes over, and what elementwise thunks make of them. The array lives until the pass ends. */
const bool *find_score_buffers(const struct planner *planner);

/* Returns the role of the head dimension if a thunk looks like Q·Kᵀ, P·V or one of their gradients,
 * and otherwise ROLE_OUTER. */
enum role find_head_role(const struct planner *planner, const bool *holds_scores,
                         const struct thunk *thunk);
