/* What the parts of the CUDA back end share. */
#pragma once

#include "runtime/cuda/libraries.h"
#include "runtime/cuda/solver.h"

struct gpu {
    dotrt_device base;
    struct driver_library driver;
    struct matmul_library matmul;
    struct compiler_library compiler;

    int ordinal;
    CUdevice device;
    CUcontext context; /* the primary one, which the CUDA runtime uses too */
    CUstream stream;
    cublasLtHandle_t handle;
};

#define DRIVER(gpu, function, ...)                                                                 \
    driver_error(&(gpu)->driver, (gpu)->driver.function(__VA_ARGS__), #function)
#define CUBLASLT(gpu, function, ...)                                                               \
    cublas_error(&(gpu)->matmul, (gpu)->matmul.function(__VA_ARGS__), #function)

/* Work on the device stands between these two, which leave the caller's thread as it was. Meanwhile
 * a capture of the caller's does not forbid allocating or compiling. Leaving passes on the work's
 * error. */
struct visit {
    const struct gpu *gpu;
    CUstreamCaptureMode other_mode;
};

dotrt_error *gpu_enter(const struct gpu *gpu, struct visit *visit);
dotrt_error *gpu_leave(struct visit *visit, dotrt_error *error);

/* A cuBLASLt call, ready but for its addresses. */
struct matmul {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, d;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace_bytes;
};

/* What is enqueued for a step: a kernel, a library call, or a kernel and then a call. */
struct ready_step {
    const struct matmul *matmul;
    bool has_kernel;
    struct kernel_launch launch;
};

struct gpu_prepared {
    struct prepared base;
    struct arena arena;
    struct ready_step *steps;
    CUmodule module;
    CUfunction *functions;
    bool has_solves;
};

struct gpu_bound {
    struct bound base;
    CUgraph graph; /* NULL in direct mode */
    CUgraphExec instance;

    /* Only for solves. A cuBLAS handle holds a stream, so each execution needs its own. */
    struct blas_library blas;
    cublasHandle_t blas_handle;
};

static inline const struct gpu *gpu_of(const struct prepared *prepared) {
    return (const struct gpu *)prepared->device;
}

dotrt_error *gpu_prepare(dotrt_device *device, const struct conditions *conditions,
                         struct prepared **result);
void gpu_release_prepared(struct prepared *base);

dotrt_error *gpu_bind(struct bound request, dotrt_launch_mode mode, struct bound **result);
void gpu_release_bound(struct bound *bound);
dotrt_error *gpu_enqueue(const struct bound *base, int first, int end, void *given_stream);

/* The rest need the context to be current. */

dotrt_error *enqueue_step(const struct gpu_bound *bound, int index, CUstream stream);

/* Captures the steps on their branches, and instantiates the graph. */
dotrt_error *record_graph(struct gpu_bound *bound);

/* Launches the graph or, if the stream is being captured, adds it to that capture as a child. */
dotrt_error *replay_graph(const struct gpu_bound *bound, CUstream stream);

/* Equal problems share one search for an algorithm. Start with `{arena}`. */
struct matmul_cache {
    struct arena *arena;
    struct table keys;
    LIST(const struct matmul *) found;
};

/* Sets `*matmul` to NULL if cuBLASLt has no algorithm for the step. */
dotrt_error *matmul_prepare(const struct gpu *gpu, struct matmul_cache *cache,
                            const struct conditions *conditions, const struct step *step,
                            const struct matmul **matmul);
dotrt_error *matmul_enqueue(const struct gpu_bound *bound, const struct step *step,
                            const struct matmul *shared, CUstream stream);

size_t trsm_workspace_bytes(const struct thunk *step);
dotrt_error *trsm_enqueue(const struct gpu_bound *bound, const struct step *step, CUstream stream);
