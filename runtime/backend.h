/* What a back end provides. Preparing may allocate and compile; enqueueing does neither. */
#pragma once

#include "thunks/plan.h"

/* A back end's device starts with this. */
struct dotrt_device {
    struct references references;
    const struct backend *backend;
    char name[16];
    struct target target;
};

/* What a plan is prepared for. */
struct conditions {
    const dotrt_plan *plan;
    const int *alignments;          /* for each buffer, the bytes that divide its address */
    const size_t *workspace_limits; /* for each branch; NULL leaves the choice to the back end */
};

/* A back end's prepared plan starts with this. */
struct prepared {
    dotrt_device *device;
    const dotrt_plan *plan;
    size_t workspace_bytes[MAX_BRANCHES]; /* what the steps of each branch need beside the arena */
};

/* Where everything lies for one execution. */
struct addresses {
    char *workspaces[MAX_BRANCHES];
    char *buffers[];
};

/* A back end's bound plan starts with this. Unlike a prepared one, it serves one thread. */
struct bound {
    const struct prepared *prepared;
    const struct addresses *addresses;
};

struct backend {
    void (*close)(dotrt_device *device);

    dotrt_error *(*allocate)(dotrt_device *device, size_t bytes, void **memory);
    void (*free)(dotrt_device *device, void *memory);
    dotrt_error *(*write)(dotrt_device *device, void *memory, const void *host, size_t bytes);
    dotrt_error *(*read)(dotrt_device *device, void *host, const void *memory, size_t bytes);
    dotrt_error *(*wait)(dotrt_device *device, void *stream);

    /* Fails if the device cannot reach the memory. Optional. */
    dotrt_error *(*verify_memory)(dotrt_device *device, const void *memory);

    dotrt_error *(*prepare)(dotrt_device *device, const struct conditions *conditions,
                            struct prepared **prepared);
    void (*release_prepared)(struct prepared *prepared);

    /* In graph mode it may record the steps, on their branches. */
    dotrt_error *(*bind)(struct bound request, dotrt_launch_mode mode, struct bound **bound);
    void (*release_bound)(struct bound *bound);

    /* Enqueues the steps from `first` up to `end`: as recorded if they are all, else one by one. */
    dotrt_error *(*enqueue)(const struct bound *bound, int first, int end, void *stream);
};

/* The address of an access's first element. Not for the index buffer, nor for 4-bit types. */
static inline char *access_address(const struct addresses *addresses, const struct access *access) {
    return addresses->buffers[access->buffer] + access->offset * type_bytes(access->type);
}

void cpu_target(struct target *target);
dotrt_error *cpu_open(dotrt_device **device);

/* Describes an H100. A device corrects that with what it finds. */
void cuda_target(struct target *target);

/* DOTRT_UNAVAILABLE says why there is no such GPU to use. */
dotrt_error *cuda_open(int ordinal, dotrt_device **device);
