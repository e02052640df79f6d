/* The GPU's solvers. Making offers and writing kernels need no CUDA toolkit, so a plan can be made
 * on any machine. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"
#include "runtime/cuda/cost/tensor_cores.h"

struct step_preparation; /* see runtime/cuda/driver/gpu.h */

/* How a solver's steps run if they call a library. The hooks need the toolkit, so driver/absent.c
 * has empty ones for a build without it. */
struct library_hooks {
    /* Optional. Chooses an algorithm, claims workspace, and says whether the step needs a generated
     * kernel too. */
    dotrt_error *(*prepare)(struct step_preparation *preparation);

    /* This must neither allocate nor wait, so that the stream can be captured into a graph. */
    dotrt_error *(*enqueue)(const struct execution *execution, int step, void *stream);
};

extern const struct library_hooks cublaslt_hooks, trsm_hooks, nccl_hooks, custom_call_hooks,
    control_hooks;

struct cuda_solver {
    struct solver base;
    kernel_writer *write_kernel;
    const struct library_hooks *library; /* NULL if the step is only a generated kernel */
};

extern const struct cuda_solver cublaslt_solver, mxfp8_solver, cublaslt_blocks_solver, trsm_solver;
extern const struct cuda_solver tiled_solver, rows_solver, columns_solver, map_solver,
    indexed_solver;
extern const struct cuda_solver plain_solver, shallow_solver, ragged_solver;
extern const struct cuda_solver chain_solver, attention_solver;
extern const struct cuda_solver scatter_solver, scan_solver, sort_solver;

/* The estimate for one call of cuBLASLt. */
double cublaslt_call_seconds(const struct thunk *thunk, const struct gemm *gemm,
                             const struct target *target);

/* These write the fallback for a contraction, and the kernel that fills in a batched trsm's
 * pointers. */
kernel_writer write_plain_contraction, write_trsm_pointers;

/* Prints an expression with reductions, for a block that takes this many rows. */
void print_rows(struct kernel *kernel, int threads, int rows);

/* Writes a kernel that applies a contraction's activation in place, after a library has computed
 * the result without it. */
kernel_writer write_late_activation;

/* A step is short if its launch latency is a large part of its time. */
static inline bool step_is_short(const dotrt_plan *plan, const struct thunk *step) {
    return step->seconds < 8 * plan->target.launch_seconds;
}

/* Each kernel takes some 40 ms to compile. Where short steps have several kernels that differ only
 * in their sizes, this replaces them by one kernel that takes the sizes as an argument. */
void kernels_share_across_sizes(struct arena *arena, const struct conditions *conditions,
                                struct written_kernel *kernels);

/* The alignment in bytes that cuBLASLt's fast kernels, and all its 8-bit kernels, need of pointers
 * and leading dimensions. */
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

/* A solve's workspace holds the batch's pointers, and then this many bytes for cuBLAS. */
enum {
    TRSM_LIBRARY_WORKSPACE = 4 << 20
};

size_t trsm_pointer_bytes(const struct thunk *step);

static inline const struct cuda_solver *cuda_solver_of(const struct thunk *step) {
    return (const struct cuda_solver *)step->solver;
}
