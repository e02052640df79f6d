/* The GPU's solvers. Offering and writing kernels need no CUDA, so plans can be made anywhere. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"

enum cuda_library {
    LIBRARY_NONE, /* the step is a generated kernel */
    LIBRARY_MATMUL,
    LIBRARY_TRSM,
    LIBRARY_NCCL,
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
extern const struct cuda_solver tiled_solver, rows_solver, columns_solver, map_solver,
    indexed_solver;
extern const struct cuda_solver grouped_solver, plain_solver, shallow_solver, ragged_solver;
extern const struct cuda_solver chain_solver, attention_solver;

kernel_writer write_plain_contraction;

/* What each of a thread's loads adds to a reduction that has few threads. */
#define LOAD_SECONDS 0.2e-6

/* Prints an expression with reductions, for a block that takes this many rows. */
void print_rows(struct kernel *kernel, int threads, int rows);

/* Applies a contraction's activation to the result that a library has left without it. */
kernel_writer write_late_activation;

/* A short step's time is mostly that of starting it. */
static inline bool step_is_short(const dotrt_plan *plan, const struct thunk *step) {
    return step->seconds < 8 * plan->target.launch_seconds;
}

/* Each kernel takes some 40 ms to compile. So where short steps would have several that differ only
 * in their sizes, this gives them one that takes the sizes as an argument. */
void kernels_generalise(struct arena *arena, const struct conditions *conditions,
                        struct written_kernel *kernels);

/* What cuBLASLt's fast kernels, and all of its 8-bit ones, need every column to be a multiple of.
 */
enum {
    FULL_ALIGNMENT = 16
};

static inline bool is_hardware_fp8(dotrt_type type) {
    return type == DOTRT_F8E4M3FN || type == DOTRT_F8E5M2;
}

bool cublaslt_takes_epilogue(const struct thunk *call, const struct gemm *gemm,
                             const struct target *target);

/* True if a solve is one batched call, and not a call for each matrix. */
bool trsm_is_batched(const struct thunk *step);

/* A solve's workspace holds a batch's pointers, and then this much for the library. */
enum {
    TRSM_LIBRARY_WORKSPACE = 4 << 20
};

size_t trsm_pointer_bytes(const struct thunk *step);

/* A grid has at most this many blocks. */
#define MAX_BLOCKS INT32_MAX

static inline const struct cuda_solver *cuda_solver_of(const struct thunk *step) {
    return (const struct cuda_solver *)step->solver;
}
