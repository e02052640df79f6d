/* The traffic between the ranks of a plan. */
#pragma once

#include "thunks/plan.h"

/* The most that one rank sends, if the library goes round a ring. 0 for any other thunk. */
double thunk_sent_bytes(const struct thunk *thunk);

/* In bytes a second: that of the options, or else the target's. */
double plan_link_bandwidth(const dotrt_plan *plan);

bool plan_communicates(const dotrt_plan *plan);

bool offer_collective(const struct solver *solver, const struct thunk *thunk, struct offer *offer);
