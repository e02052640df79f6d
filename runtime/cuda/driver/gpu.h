/* The CUDA back end's device, and the functions that its files share. This folder runs finished
 * plans: it prepares each step, launches steps, and records them as CUDA graphs. */
#pragma once

#include <pthread.h>

#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/solvers/solver.h"

enum {
    MAX_IDLE_HANDLES = 16
};

/* A pool of handles that are costly to create, and that only one thread may use at a time. */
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
    struct compiler_options compiler_options;

    int ordinal;
    CUdevice device;
    CUcontext context; /* the caller's, or the primary one, which the CUDA runtime uses too */
    CUstream stream;
    cublasLtHandle_t handle;

    bool is_partial;          /* the context has only some of the GPU's SMs */
    CUgreenCtx green_context; /* backs a partial context that dotrt created */

    /* Recursive; a green context is current to one thread at a time. */
    pthread_mutex_t context_lock;

    /* If the caller gave the device its stream, captures use that stream too, so threads take turns
     * on it. Otherwise each capture takes a stream from the pool. */
    pthread_mutex_t stream_lock;
    struct pool capture_streams;

    struct pool blas_handles; /* for trsm; the pool's lock also covers loading cuBLAS */
    struct blas_library blas;
};

/* The refusal of an offline device to do anything that needs the driver. */
dotrt_error *offline_error(const struct gpu *gpu);

#define DRIVER(gpu, function, ...)                                                                 \
    ((gpu)->base.is_offline                                                                        \
         ? offline_error(gpu)                                                                      \
         : driver_error(&(gpu)->driver, (gpu)->driver.function(__VA_ARGS__), #function))
#define CUBLASLT(gpu, function, ...)                                                               \
    cublas_error(&(gpu)->matmul, (gpu)->matmul.function(__VA_ARGS__), #function)

static inline struct gpu *gpu_of(dotrt_device *device) {
    return (struct gpu *)device;
}

static inline struct library_search gpu_library_search(const struct gpu *gpu) {
    return library_search_for(gpu->driver.version, gpu->base.options.flags);
}

static inline CUdeviceptr device_pointer(const void *memory) {
    return (CUdeviceptr)(uintptr_t)memory;
}

/* ---- context.c ---- */

/* Chooses the device's context, and returns its number of SMs. Call context_release even after an
 * error. */
dotrt_error *context_take(struct gpu *gpu, int *multiprocessors);
dotrt_error *context_release(struct gpu *gpu);

/* ---- context_guard.c ---- */

/* All driver calls lie between gpu_enter and gpu_leave, which push the device's context and restore
 * the caller's. The thread is in relaxed capture mode meanwhile, so dotrt may allocate and compile
 * while the caller is capturing a graph. An offline device has no context to push. */
struct context_guard {
    struct gpu *gpu;
    CUstreamCaptureMode other_mode;
    CUstream stream;
    bool holds_stream_lock;
};

dotrt_error *gpu_enter(struct gpu *gpu, struct context_guard *guard);

/* Like gpu_enter, for work on the caller's stream, or on the device's own if `stream` is NULL. */
dotrt_error *gpu_enter_stream(struct gpu *gpu, void *stream, struct context_guard *guard);

/* Returns `error`, or else the error of leaving. */
dotrt_error *gpu_leave(struct context_guard *guard, dotrt_error *error);

/* Returns NULL if no handle is idle. */
void *pool_take(struct pool *pool);

/* Returns false if the pool is full. The caller must then destroy the handle. */
bool pool_return(struct pool *pool, void *handle);

/* ---- Preparing ---- */

/* Lets equal GEMMs share one call of cuBLASLt's heuristic. Initialise it as `{arena}`. */
struct matmul_cache {
    struct arena *arena;
    struct table keys;
    LIST(const struct matmul *) found;
};

/* An executable's loaded kernels. */
struct gpu_kernel_cache {
    struct kernel_cache base;

    pthread_mutex_t lock; /* covers the fields below */
    struct arena arena;
    struct table kernels; /* maps a kernel's source to an index into `functions` */
    LIST(CUfunction) functions;
    struct table module_keys; /* maps a module's key to an index into `modules` */
    LIST(CUmodule) modules;
    struct records used;     /* the records of those kernels and modules, for a saved plan */
    struct digest toolchain; /* NVRTC's flags and the embedded headers */

    /* Queued kernels wait here until some kernel is needed. All are then compiled together, in one
     * module for each thread, since each run of NVRTC has a large fixed cost. */
    struct arena pending_arena;
    struct kernel_module pending;
};

/* The argument of a library's prepare hook. */
struct step_preparation {
    struct gpu_kernel_cache *kernel_cache;
    struct matmul_cache *matmuls; /* of this plan; its arena lives as long as the prepared plan */
    const struct conditions *conditions;
    const struct thunk *step;
    size_t workspace_limit;

    /* The hook sets these fields. */
    const void *state; /* for the enqueue hook */
    size_t workspace_bytes;
    kernel_writer *write_kernel; /* NULL if the step launches no generated kernel */
};

struct ready_step {
    const void *state;   /* from a library's prepare hook */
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

/* ---- The functions below need the context to be current ---- */

/* Sets each step's CUfunction, and compiles the kernels that no cache has. A kernel with no text is
 * skipped. If `steps` is NULL, missing kernels are only queued for the next compilation. */
dotrt_error *kernel_cache_load(struct gpu_kernel_cache *kernel_cache,
                               const struct written_kernel *kernels, int count,
                               struct ready_step *steps);

dotrt_error *enqueue_step(const struct execution *execution, int index, CUstream stream);

/* Launches the step's generated kernel, if it has one. */
dotrt_error *enqueue_kernel(const struct execution *execution, int index, CUstream stream);

/* Describes the launch of a step's generated kernel. The description points into `arguments`. */
dotrt_error *describe_kernel(const struct execution *execution, int index,
                             struct kernel_arguments *arguments, CUDA_KERNEL_NODE_PARAMS *node);

static inline const struct ready_step *ready_step_of(const struct execution *execution, int index) {
    return &((const struct gpu_prepared *)execution->prepared)->steps[index];
}

/* True if some kernel is launched with programmatic dependent launch (PDL). */
bool kernels_overlap(const struct prepared *prepared);

/* The kernel that sets the condition of a conditional node. */
struct written_kernel write_condition_kernel(void);

typedef dotrt_error *stream_work(void *context, CUstream stream);

/* Captures the work that `enqueue` puts on a stream. The capture always ends, and the caller must
 * destroy a non-NULL graph even after an error. */
dotrt_error *capture_work(struct gpu *gpu, stream_work *enqueue, void *context, CUgraph *graph);
