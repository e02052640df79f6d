/* Short kernels spend most of their time waiting: to start, and for their first loads. So each lets
 * the next start early, and products fetch what the steps after them will read into the cache. */
#pragma once

#include "runtime/cuda/solvers/solver.h"

bool step_takes_pdl_hints(const dotrt_plan *plan, const struct thunk *step);

/* Fills in the outlooks of a plan's kernels, which are by step. */
void kernels_add_pdl_hints(struct arena *arena, const dotrt_plan *plan,
                           struct written_kernel *kernels);
