#pragma once

#include "thunks/planner.h"

/* What the solvers would make of a leaf; NULL if none takes it. It lives until the next estimate,
 * and the scratch buffers that its steps name do not exist. */
const struct thunk *try_solvers(const struct planner *planner, const struct thunk *leaf);

/* The estimate for that, or INFINITY; with its scratch, or alone. */
struct cost {
    double seconds;
    int64_t scratch_bytes;
    const struct solver *solver; /* NULL unless it is one step */
};

struct cost estimate_cost(const struct planner *planner, const struct thunk *leaf);
double estimate_leaf(const struct planner *planner, const struct thunk *leaf);

/* The same, for the better of the leaf whole and the leaf peeled. */
double estimate_peeled(const struct planner *planner, const struct thunk *leaf);

/* That again, but only once for all leaves that are alike. */
struct estimate_memo cached_estimate(const struct planner *planner, const struct thunk *leaf);

bool is_forced_solver(const struct planner *planner, const struct solver *solver);
