/* The cost model for collectives. */
#pragma once

#include "thunks/plan.h"

/* Returns the most bytes that one rank sends with a ring algorithm, or 0 for a local thunk. */
double thunk_sent_bytes(const struct thunk *thunk);

/* Returns bytes a second, from the plan's options or else from the target. */
double plan_link_bandwidth(const dotrt_plan *plan);

bool plan_communicates(const dotrt_plan *plan);

bool offer_collective(const struct solver *solver, const struct thunk *thunk, struct offer *offer);
