/* PDL triggers and L2 prefetches. A short kernel spends most of its time waiting for its launch and
 * for its first loads. So each short kernel triggers the programmatic dependent launch (PDL) of the
 * next, and a short GEMM prefetches into L2 what the steps after it will read. */
#pragma once

#include "runtime/cuda/solvers/solver.h"

bool step_takes_pdl_hints(const dotrt_plan *plan, const struct thunk *step);

/* Fills in the hints of a plan's kernels. `kernels` has one entry for each step. */
void kernels_add_pdl_hints(struct arena *arena, const dotrt_plan *plan,
                           struct written_kernel *kernels);
