/* The interface between the runtime and a back end (CPU or CUDA). Preparing a plan may allocate and
 * compile; enqueueing it does neither. */
#pragma once

#include <pthread.h>

#include "runtime/cuda/cost/architectures.h"
#include "thunks/plan.h"

/* The first member of each back end's device struct. */
struct dotrt_device {
    struct references references;
    const struct backend *backend;
    dotrt_device_options options; /* `log` is filled in if the environment asks for logging */
    char name[16];
    struct target target;
    bool is_offline;       /* it only compiles, and has neither memory nor streams */
    char libraries[96];    /* the versions that tuning results and saved plans depend on */
    struct tuning *tuning; /* backed by the disk cache */

    struct diagnostics *diagnostics;       /* NULL unless a diagnostic option is on */
    struct capture_writer *capture_writer; /* NULL unless launches are written to a capture file */

    pthread_mutex_t weights_lock; /* guards the list `weights` */
    dotrt_weights *weights;
    atomic_uint_fast64_t packings; /* counts the times that any weights were packed */
};

/* What all the prepared plans of one executable share, such as compiled kernels. Threads may share
 * the cache. This struct is the first member of each back end's own. */
struct kernel_cache {
    dotrt_device *device;
    const struct records *saved; /* the records of a saved plan, perhaps from another machine */
};

/* What a plan is prepared for. */
struct conditions {
    const dotrt_plan *plan;
    const int *alignments; /* for each buffer, the alignment of its address in bytes */
    size_t room;           /* the limit on the libraries' workspace, summed over all branches */

    /* The prepared plan is never run. Its kernels are only queued, so that many buckets share one
     * run of the compiler, and the libraries load theirs. */
    bool only_queues;

    /* Kernels take their sizes as an argument, even though the plan has static shapes. */
    bool is_general;
};

/* The first member of each back end's prepared plan. It never changes. */
struct prepared {
    dotrt_device *device;
    const dotrt_plan *plan;
    size_t workspace_bytes[MAX_BRANCHES]; /* the library workspace of each branch */
    size_t packing_bytes; /* the part of branch 0's workspace that packing the weights needs */
};

/* The addresses of one execution: each branch's library workspace, and each buffer of the plan. */
struct addresses {
    const int64_t *sizes; /* of the named dimensions, at which the plan's symints are evaluated */
    char *workspaces[MAX_BRANCHES];
    char *buffers[];
};

struct custom_targets {
    dotrt_custom_target *items;
    size_t count;

    /* Optional. Called after each of the functions that succeeds. */
    void (*after_call)(void *watcher, const dotrt_custom_call *call);
    void *watcher;
};

struct execution {
    const struct prepared *prepared;
    const struct addresses *addresses;
    const struct custom_targets *targets;
    const struct links *links;
};

struct copy {
    void *to;
    const void *from;
    size_t bytes;
};

/* An entry of a command buffer: an execution, or a copy if `execution.prepared` is NULL. */
struct command {
    struct execution execution;
    struct copy copy;
    /* Optional, and only for capture: the graph holds just this step. */
    const struct step *only_step;
};

/* Captured commands, as a cudaGraph_t. A graph can be launched while it has an instance, which is a
 * cudaGraphExec_t. */
struct graph;

struct graph_backend {
    /* The caller releases `*graph` if it is set, even after an error. */
    dotrt_error *(*capture)(dotrt_device *device, const struct command *commands, int count,
                            struct graph **graph);

    /* A graph of plans with named dimensions can be made to run other commands with the same
     * prepared plans, by updating only the nodes that differ. The graph's commands must still be
     * alive. If `*is_done` stays false, the graph is unchanged, and after an error it can only be
     * released. */
    bool (*is_patchable)(const struct graph *graph);
    dotrt_error *(*patch)(struct graph *graph, const struct command *commands, int count,
                          bool *is_done);

    /* True if `updated` has an instance that a graph update can safely turn into `graph`. */
    bool (*can_update_to)(const struct graph *updated, const struct graph *graph);

    /* Gives `graph` an instance: the instance of `updated` by a graph update if that works, and
     * else a new one. `updated` may be NULL, and is left with no instance. */
    dotrt_error *(*instantiate)(struct graph *graph, struct graph *updated);
    bool (*has_instance)(const struct graph *graph);

    dotrt_error *(*launch)(struct graph *graph, void *stream);

    /* Enqueues a run that has conditions, which only a graph can leave to the device. */
    dotrt_error *(*enqueue)(const struct execution *execution, void *stream);

    dotrt_error *(*handle)(struct graph *graph, void **handle);
    void (*release)(struct graph *graph);
};

typedef dotrt_error *device_work(void *context, void *stream);

struct backend {
    void (*close)(dotrt_device *device);

    dotrt_error *(*allocate)(dotrt_device *device, size_t bytes, void **memory);
    void (*free)(dotrt_device *device, void *memory);
    dotrt_error *(*allocate_host)(dotrt_device *device, size_t bytes, void **host);
    void (*free_host)(dotrt_device *device, void *host);

    dotrt_error *(*write)(dotrt_device *device, void *memory, const void *host, size_t bytes);
    dotrt_error *(*read)(dotrt_device *device, void *host, const void *memory, size_t bytes);
    dotrt_error *(*fill)(dotrt_device *device, void *memory, uint8_t byte, size_t bytes,
                         void *stream);
    dotrt_error *(*copy)(dotrt_device *device, const struct copy *copy, void *stream);
    dotrt_error *(*wait)(dotrt_device *device, void *stream);
    dotrt_error *(*query)(dotrt_device *device, void *stream, bool *has_finished);

    /* Optional. */
    dotrt_error *(*is_capturing)(dotrt_device *device, void *stream, bool *is_capturing);

    /* Optional. Calls `work` on the device's own stream, with the device's context current. */
    dotrt_error *(*with_context)(dotrt_device *device, device_work *work, void *context);

    /* Optional. Fails if the device cannot access the memory. */
    dotrt_error *(*verify_memory)(dotrt_device *device, const void *memory);

    dotrt_error *(*open_kernel_cache)(dotrt_device *device, struct kernel_cache **kernel_cache);
    void (*close_kernel_cache)(struct kernel_cache *kernel_cache);

    /* Optional. Adds the records that a kernel cache needs in `saved` to avoid compiling. */
    dotrt_error *(*save_kernel_cache)(struct kernel_cache *kernel_cache, struct arena *arena,
                                      struct records *records);

    dotrt_error *(*prepare)(struct kernel_cache *kernel_cache, const struct conditions *conditions,
                            struct prepared **prepared);
    void (*release_prepared)(struct prepared *prepared);

    /* Enqueues the steps from `first` up to `end`, one by one. The start and the end of a region do
     * nothing here; see control_flow.h. */
    dotrt_error *(*enqueue)(const struct execution *execution, int first, int end, void *stream);

    /* NULL for a back end with no launch overhead to save, whose memory must be host memory. */
    const struct graph_backend *graphs;
};

/* The address of an access's first element. Not for the index buffer, nor for 4-bit types. */
static inline char *access_address(const struct addresses *addresses, const struct access *access) {
    return addresses->buffers[access->buffer] +
           sym_evaluate(access->offset, addresses->sizes) * type_bytes(access->type);
}

/* ---- Services that back ends call ---- */

void device_log(const dotrt_device *device, dotrt_log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Warns that work runs on a slower device or kernel than the caller was told. If the device has no
 * log callback, the warning goes to standard error. */
void device_warn(const dotrt_device *device, const char *format, ...) PRINTF_LIKE(2, 3);

/* Like dotrt_device_allocate, for memory that holds no parameter and so invalidates no packed
 * weights. */
dotrt_error *device_allocate(dotrt_device *device, size_t bytes, void **memory);

/* Allocates through the caller's allocator, which must be set in the device's options. */
dotrt_error *device_ask_allocator(const dotrt_device *device, size_t bytes, void **memory);

/* Reads "cuda:N", or "cuda" as -1. */
bool names_cuda(const char *name, int *ordinal);

/* Calls the caller's function for a custom thunk. */
dotrt_error *run_custom_call(const struct execution *execution, const struct thunk *step,
                             void *stream);

/* Enqueues a collective. If no other rank takes part, the collective is a plain copy, which is
 * returned in `left` for the caller to enqueue. Otherwise `left` has 0 bytes. */
dotrt_error *run_collective(const struct execution *execution, const struct thunk *step,
                            void *stream, struct copy *left);

/* ---- The back ends ---- */

void cpu_target(struct target *target);
dotrt_error *cpu_open(const dotrt_device_options *options, dotrt_device **device);

/* An ordinal of -1 selects the GPU of the caller's context, or else the first GPU. If there is no
 * such GPU, the error is DOTRT_UNAVAILABLE and says why. */
dotrt_error *cuda_open(int ordinal, const dotrt_device_options *options, dotrt_device **device);

/* Opens a device that compiles kernels for a named target, and has no GPU to run them. */
dotrt_error *cuda_open_offline(const struct target *target, const dotrt_device_options *options,
                               dotrt_device **device);

/* NVTX ranges around the work of either back end. nvtx_verify fails if NVTX is not available. */
dotrt_error *nvtx_verify(void);
void nvtx_push(const char *name);
void nvtx_pop(void);
