/* What the parts of the CUDA back end share. */
#pragma once

#include <pthread.h>

#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/solvers/solver.h"

enum {
    MAX_IDLE_HANDLES = 16
};

/* Handles that are costly to create, and serve one thread at a time. */
struct pool {
    pthread_mutex_t lock;
    void *idle[MAX_IDLE_HANDLES];
    int count;
};

struct gpu {
    dotrt_device base;
    struct driver_library driver;
    struct matmul_library matmul;
    struct compiler_library compiler;
    struct digest_text compiler_build; /* empty without NVRTC, which a saved plan does not need */

    int ordinal;
    CUdevice device;
    CUcontext context; /* the caller's, or the primary one, which the CUDA runtime uses too */
    CUstream stream;
    cublasLtHandle_t handle;

    bool is_partial;              /* the context has only some of the multiprocessors */
    CUgreenCtx green_context;     /* behind it, unless it is the caller's */
    pthread_mutex_t context_lock; /* recursive; such a context is current to one thread at a time */

    /* A stream of the caller's has to serve for recording too, so threads take turns on it. */
    pthread_mutex_t stream_lock;
    struct pool capture_streams;

    struct pool blas_handles; /* for solves; its lock also covers the loading of the library */
    struct blas_library blas;
};

#define DRIVER(gpu, function, ...)                                                                 \
    driver_error(&(gpu)->driver, (gpu)->driver.function(__VA_ARGS__), #function)
#define CUBLASLT(gpu, function, ...)                                                               \
    cublas_error(&(gpu)->matmul, (gpu)->matmul.function(__VA_ARGS__), #function)

static inline struct gpu *gpu_of(dotrt_device *device) {
    return (struct gpu *)device;
}

static inline CUdeviceptr device_pointer(const void *memory) {
    return (CUdeviceptr)(uintptr_t)memory;
}

/* ---- context.c ---- */

/* Sets the context, and says how many multiprocessors it has. Release it after any outcome. */
dotrt_error *context_take(struct gpu *gpu, int *multiprocessors);
dotrt_error *context_release(struct gpu *gpu);

/* ---- visit.c ---- */

/* Work on the device stands between entering and leaving, which leave the caller's thread as it
 * was. Meanwhile a capture of the caller's does not forbid allocating or compiling. */
struct context_guard {
    struct gpu *gpu;
    CUstreamCaptureMode other_mode;
    CUstream stream;
    bool holds_stream_lock;
};

dotrt_error *gpu_enter(struct gpu *gpu, struct context_guard *guard);

/* The same, for work on a stream of the caller's, or on the device's own if that is NULL. */
dotrt_error *gpu_enter_stream(struct gpu *gpu, void *stream, struct context_guard *guard);

/* Passes on the work's error. */
dotrt_error *gpu_leave(struct context_guard *guard, dotrt_error *error);

/* NULL if none is idle. */
void *pool_take(struct pool *pool);

/* False if the pool is full, and the caller is to destroy the handle. */
bool pool_return(struct pool *pool, void *handle);

/* ---- Preparing ---- */

/* Equal problems share one search for an algorithm. Start with `{arena}`. */
struct matmul_cache {
    struct arena *arena;
    struct table keys;
    LIST(const struct matmul *) found;
};

/* An executable's kernels, and the algorithms of its rehearsals. */
struct gpu_kernel_cache {
    struct kernel_cache base;

    /* Only rehearsals write these, before any other thread can see them. */
    struct arena warmup_arena;
    struct matmul_cache warmups;
    LIST(const struct warmed_up *) warmed_up;

    pthread_mutex_t lock; /* of the rest */
    struct arena arena;
    struct table kernels; /* by their text, an index into the functions */
    LIST(CUfunction) functions;
    struct table module_keys; /* an index into the modules */
    LIST(CUmodule) modules;
    struct records used;     /* how to find all of those again */
    struct digest toolchain; /* of all that a kernel's code depends on beside its text */

    /* Kernels wait here until one is needed, and are then compiled together. */
    struct arena pending_arena;
    struct kernel_module pending;
};

/* One step being prepared, as a library's hook sees it. */
struct step_preparation {
    struct gpu_kernel_cache *kernel_cache;
    struct matmul_cache *matmuls; /* of this plan; its arena lives as long as the prepared plan */
    const struct conditions *conditions;
    const struct thunk *step;
    size_t workspace_limit;

    /* What the hook decides. */
    const void *state; /* for the enqueue hook */
    size_t workspace_bytes;
    kernel_writer *write_kernel; /* NULL if the step launches no generated kernel */
};

struct ready_step {
    const void *state;   /* of a library */
    CUfunction function; /* NULL if the step has no generated kernel */
    struct kernel_launch launch;
};

struct gpu_prepared {
    struct prepared base;
    struct arena arena;
    struct ready_step *steps;
};

dotrt_error *gpu_open_kernel_cache(dotrt_device *device, struct kernel_cache **kernel_cache);
void gpu_close_kernel_cache(struct kernel_cache *base);
dotrt_error *gpu_save_kernel_cache(struct kernel_cache *base, struct arena *arena,
                                   struct records *records);

dotrt_error *gpu_prepare(struct kernel_cache *kernel_cache, const struct conditions *conditions,
                         struct prepared **result);
void gpu_release_prepared(struct prepared *base);

dotrt_error *gpu_enqueue(const struct execution *execution, int first, int end, void *stream);

extern const struct graph_backend gpu_graphs;

/* ---- The rest need the context to be current ---- */

/* Finds each kernel's function, and compiles what is missing. A kernel with no text is skipped.
 * Without `steps`, the kernels are only noted, to be compiled with the next that are needed. */
dotrt_error *kernel_cache_load(struct gpu_kernel_cache *kernel_cache,
                               const struct written_kernel *kernels, int count,
                               struct ready_step *steps);

dotrt_error *enqueue_step(const struct execution *execution, int index, CUstream stream);

/* Launches the step's generated kernel, if it has one. */
dotrt_error *enqueue_kernel(const struct execution *execution, int index, CUstream stream);

static inline const struct ready_step *ready_step_of(const struct execution *execution, int index) {
    return &((const struct gpu_prepared *)execution->prepared)->steps[index];
}

/* True if some kernel starts while the one in front of it still runs. */
bool kernels_overlap(const struct prepared *prepared);

/* Captures what `enqueue` puts on a private stream. The capture ends whatever happens, and the
 * caller destroys a graph that comes of it even after an error. */
dotrt_error *capture_work(struct gpu *gpu, dotrt_error *(*enqueue)(void *context, CUstream stream),
                          void *context, CUgraph *graph);

/* Captures the commands in order, each with its branches side by side. */
dotrt_error *capture_commands(struct gpu *gpu, const struct command *commands, int count,
                              CUgraph *graph);
