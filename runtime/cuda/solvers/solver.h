/* The GPU's solvers. Offering and writing kernels need no CUDA, so plans can be made anywhere. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"
#include "runtime/cuda/cost/tensor_cores.h"

struct step_preparation; /* see runtime/cuda/driver/gpu.h */

/* How the steps of a solver run, if they are more than one generated kernel. These two need the
 * toolkit, so driver/absent.c has empty hooks for a build without it. */
struct library_hooks {
    /* Chooses an algorithm and claims workspace, and says whether a kernel is needed too. Optional.
     */
    dotrt_error *(*prepare)(struct step_preparation *preparation);

    /* It neither allocates nor waits, so that the stream can be in a capture. */
    dotrt_error *(*enqueue)(const struct execution *execution, int step, void *stream);
};

extern const struct library_hooks cublaslt_hooks, trsm_hooks, nccl_hooks, custom_call_hooks;

struct cuda_solver {
    struct solver base;
    kernel_writer *write_kernel;
    const struct library_hooks *library; /* NULL if the step is the kernel that it writes */
};

extern const struct cuda_solver cublaslt_solver, trsm_solver;
extern const struct cuda_solver tiled_solver, rows_solver, columns_solver, map_solver,
    indexed_solver;
extern const struct cuda_solver grouped_solver, plain_solver, shallow_solver, ragged_solver;
extern const struct cuda_solver chain_solver, attention_solver;

/* The fallbacks for a contraction, and the array of pointers that a batched trsm takes. */
kernel_writer write_plain_contraction, write_trsm_pointers;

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
void kernels_share_across_sizes(struct arena *arena, const struct conditions *conditions,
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

static inline const struct cuda_solver *cuda_solver_of(const struct thunk *step) {
    return (const struct cuda_solver *)step->solver;
}
