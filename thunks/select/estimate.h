/* How a pass asks the solvers what a candidate leaf would cost, so that no pass needs to know a
 * library's rules. solvers.c, cost_cache.c and gemm/peel.c implement these functions. */
#pragma once

#include "thunks/planner.h"

/* Returns the steps that the best solver would run for a leaf, or NULL if no solver accepts it. The
 * steps live until the next estimate, and the scratch buffers that they name do not exist. */
const struct thunk *try_solvers(const struct planner *planner, const struct thunk *leaf);

/* The cost of those steps. The time is INFINITY if no solver accepts the leaf. */
struct cost {
    double seconds;
    int64_t scratch_bytes;
    const struct solver *solver; /* NULL unless the leaf becomes one step */
};

struct cost estimate_cost(const struct planner *planner, const struct thunk *leaf);
double estimate_leaf(const struct planner *planner, const struct thunk *leaf);

/* True if a solver that keeps weights narrow accepts the leaf, whether or not it is the best. */
bool can_keep_weights_narrow(const struct planner *planner, const struct thunk *leaf);

/* Returns the lower of the estimates for the whole leaf and for the leaf after `peel`. */
double estimate_peeled(const struct planner *planner, const struct thunk *leaf);

/* Like estimate_peeled, but computed once for all leaves with the same digest and alignment. */
struct estimate_memo cached_estimate(const struct planner *planner, const struct thunk *leaf);

bool is_forced_solver(const struct planner *planner, const struct solver *solver);
