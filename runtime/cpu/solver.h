/* The CPU's solvers. Each offers steps, and runs the ones that it offered. */
#pragma once

#include "runtime/backend.h"

struct cpu_solver {
    struct solver base;
    void (*run)(const struct thunk *step, const struct addresses *addresses);
};

extern const struct cpu_solver openblas_gemm_solver, openblas_ragged_solver, openblas_trsm_solver;
extern const struct cpu_solver loops_solver, ragged_loops_solver;
extern const struct cpu_solver tiled_copy_solver, blocks_solver;

/* Runs one contraction. */
typedef void contraction_runner(const struct thunk *step, const struct addresses *addresses);

/* Runs a ragged step as one contraction for each group, at each batch and loop index. */
void run_groups(const struct thunk *step, const struct addresses *addresses,
                contraction_runner *run);
