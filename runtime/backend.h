/* What a back end provides. Preparing may allocate and compile; enqueueing does neither. */
#pragma once

#include <pthread.h>

#include "thunks/plan.h"

/* A back end's device starts with this. */
struct dotrt_device {
    struct references references;
    const struct backend *backend;
    dotrt_device_options options; /* with a log, if the environment asks for one */
    char name[16];
    struct target target;
    char libraries[96];    /* the versions that tuning results and saved plans depend on */
    struct tuning *tuning; /* with the cache on disk */

    struct diagnostics *diagnostics; /* NULL unless it watches executions */

    pthread_mutex_t weights_lock; /* of the list */
    dotrt_weights *weights;
};

/* What all the prepared plans of one executable share, such as kernels. Threads may share it. A
 * back end's own starts with this. */
struct kernel_cache {
    dotrt_device *device;
    const struct records *saved; /* with the plan, perhaps on another machine */
};

/* What a plan is prepared for. */
struct conditions {
    const dotrt_plan *plan;
    const int *alignments; /* for each buffer, the bytes that divide its address */
    size_t room;           /* the most workspace that all branches should take, beside the arena */

    /* A rehearsal is never run. It lets the store get ready for the sizes around the plan's, and
     * comes before any other preparing. */
    bool is_warmup;

    bool is_general; /* its kernels take their sizes as an argument, though the plan is not sized */
};

/* A back end's prepared plan starts with this. It never changes. */
struct prepared {
    dotrt_device *device;
    const dotrt_plan *plan;
    size_t workspace_bytes[MAX_BRANCHES]; /* what the steps of each branch need beside the arena */
    size_t packing_bytes;                 /* what the packing steps need of the first one */
};

/* Where everything lies for one execution. */
struct addresses {
    char *workspaces[MAX_BRANCHES];
    char *buffers[];
};

struct custom_targets {
    dotrt_custom_target *items;
    size_t count;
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

/* An entry of a command buffer: an execution or, if that has nothing prepared, a copy. */
struct command {
    struct execution execution;
    struct copy copy;
    const struct step *only_step; /* optional, and only in a graph: the others are left out */
};

/* Recorded commands. A graph can be launched while it has an instance. */
struct graph;

struct graph_backend {
    /* The caller releases a graph that comes of it even after an error. */
    dotrt_error *(*capture)(dotrt_device *device, const struct command *commands, int count,
                            struct graph **graph);

    /* True if the donor has an instance that may safely be updated to the other graph. */
    bool (*can_update_to)(const struct graph *updated, const struct graph *graph);

    /* Updates the donor's instance if it can, and makes a new one if not. The donor is optional,
     * and is left with no instance. */
    dotrt_error *(*instantiate)(struct graph *graph, struct graph *updated);
    bool (*has_instance)(const struct graph *graph);

    dotrt_error *(*launch)(const struct graph *graph, void *stream);
    void *(*handle)(const struct graph *graph);
    void (*release)(struct graph *graph);
};

typedef dotrt_error *device_work(void *context, void *stream);

struct backend {
    void (*close)(dotrt_device *device);

    dotrt_error *(*allocate)(dotrt_device *device, size_t bytes, void **memory);
    void (*free)(dotrt_device *device, void *memory);
    dotrt_error *(*write)(dotrt_device *device, void *memory, const void *host, size_t bytes);
    dotrt_error *(*read)(dotrt_device *device, void *host, const void *memory, size_t bytes);
    dotrt_error *(*fill)(dotrt_device *device, void *memory, int byte, size_t bytes); /* enqueued */
    dotrt_error *(*copy)(dotrt_device *device, const struct copy *copy, void *stream);
    dotrt_error *(*wait)(dotrt_device *device, void *stream);

    /* Optional. */
    dotrt_error *(*is_capturing)(dotrt_device *device, void *stream, bool *is_capturing);

    /* Does the work with the device's context current, and its own stream. Optional. */
    dotrt_error *(*with_context)(dotrt_device *device, device_work *work, void *context);

    /* Fails if the device cannot reach the memory. Optional. */
    dotrt_error *(*verify_memory)(dotrt_device *device, const void *memory);

    dotrt_error *(*open_kernel_cache)(dotrt_device *device, struct kernel_cache **kernel_cache);
    void (*close_kernel_cache)(struct kernel_cache *kernel_cache);

    /* Adds what a store would need to find in `saved`, to do without compiling. Optional. */
    dotrt_error *(*save_kernel_cache)(struct kernel_cache *kernel_cache, struct arena *arena,
                                      struct records *records);

    dotrt_error *(*prepare)(struct kernel_cache *kernel_cache, const struct conditions *conditions,
                            struct prepared **prepared);
    void (*release_prepared)(struct prepared *prepared);

    /* Enqueues the steps from `first` up to `end`, one by one. */
    dotrt_error *(*enqueue)(const struct execution *execution, int first, int end, void *stream);

    /* NULL if there is no launch cost to save. The device's memory is then the host's. */
    const struct graph_backend *graphs;
};

/* The address of an access's first element. Not for the index buffer, nor for 4-bit types. */
static inline char *access_address(const struct addresses *addresses, const struct access *access) {
    return addresses->buffers[access->buffer] + access->offset * type_bytes(access->type);
}

/* ---- For back ends ---- */

void device_log(const dotrt_device *device, dotrt_log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* For work that runs on a slower device or kernel than the caller has been told. Without a log, the
 * warning goes to standard error. */
void device_warn(const dotrt_device *device, const char *format, ...) PRINTF_LIKE(2, 3);

/* As dotrt_device_allocate, for memory that holds no parameter. */
dotrt_error *device_allocate(dotrt_device *device, size_t bytes, void **memory);

/* Asks the caller's allocator, which the device must have. */
dotrt_error *device_ask_allocator(const dotrt_device *device, size_t bytes, void **memory);

/* Calls the caller's function for a custom thunk. */
dotrt_error *run_custom_call(const struct execution *execution, const struct thunk *step,
                             void *stream);

/* What needs no other rank is left to the caller, as a copy; otherwise that has no bytes. */
dotrt_error *run_collective(const struct execution *execution, const struct thunk *step,
                            void *stream, struct copy *left);

/* ---- The back ends ---- */

void cpu_target(struct target *target);
dotrt_error *cpu_open(const dotrt_device_options *options, dotrt_device **device);

/* Reads "cuda:N", or "cuda" as -1. */
bool names_cuda(const char *name, int *ordinal);

/* Describes an H100. A device corrects that with what it finds. */
void cuda_target(struct target *target);

/* An ordinal of -1 is the first GPU, or that of the caller's context. DOTRT_UNAVAILABLE says why
 * there is no such GPU to use. */
dotrt_error *cuda_open(int ordinal, const dotrt_device_options *options, dotrt_device **device);

/* Ranges for a profiler, around the work of either back end. The first fails if there are none. */
dotrt_error *nvtx_verify(void);
void nvtx_push(const char *name);
void nvtx_pop(void);
