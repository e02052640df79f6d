/* The GPU's solvers. Offering and writing kernels need no CUDA, so plans can be made anywhere. */
#pragma once

#include "runtime/cuda/kernel.h"

enum cuda_library {
    LIBRARY_NONE, /* the step is a generated kernel */
    LIBRARY_MATMUL,
    LIBRARY_TRSM,
    LIBRARY_CUSTOM, /* the caller's function */
};

struct cuda_solver {
    struct solver base;
    enum cuda_library library;

    /* The step's kernel. For a matmul, the one that runs if cuBLASLt has no algorithm after all;
     * for a trsm, the one that writes a batch's pointers. */
    kernel_writer *write_kernel;
};

extern const struct cuda_solver cublaslt_solver, trsm_solver;
extern const struct cuda_solver tiled_solver, rows_solver, map_solver;
extern const struct cuda_solver grouped_solver, plain_solver, ragged_solver;

kernel_writer write_plain_contraction;

/* True if a solve is one batched call, and not a call for each matrix. */
bool trsm_is_batched(const struct thunk *step);

/* A grid has at most this many blocks. */
#define MAX_BLOCKS INT32_MAX

static inline const struct cuda_solver *cuda_solver_of(const struct thunk *step) {
    return (const struct cuda_solver *)step->solver;
}
