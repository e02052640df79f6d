/* The context that a GPU works in: the caller's, the primary one, or a part of that. */
#include "runtime/cuda/driver/gpu.h"

static dotrt_error *set_apart(struct gpu *gpu, int *multiprocessors) {
    CUdevResource whole, part;
    CUdevResourceDesc description;
    unsigned parts = 1;

    TRY(DRIVER(gpu, cuDeviceGetDevResource, gpu->device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    TRY(DRIVER(gpu, cuDevSmResourceSplitByCount, &part, &parts, &whole, NULL, 0,
               gpu->base.options.multiprocessors));
    if (parts == 0)
        return UNSUPPORTED("the driver has no such part of the GPU");

    TRY(DRIVER(gpu, cuDevResourceGenerateDesc, &description, &part, 1));
    TRY(DRIVER(gpu, cuGreenCtxCreate, &gpu->part, description, gpu->device,
               CU_GREEN_CTX_DEFAULT_STREAM));

    *multiprocessors = (int)part.sm.smCount;
    return DRIVER(gpu, cuCtxFromGreenCtx, &gpu->context, gpu->part);
}

static dotrt_error *choose_context(struct gpu *gpu, int *multiprocessors) {
    const dotrt_device_options *options = &gpu->base.options;

    if (options->context) {
        CUdevResource own;
        TRY(DRIVER(gpu, cuCtxGetDevResource, options->context, &own, CU_DEV_RESOURCE_TYPE_SM));

        gpu->context = options->context;
        *multiprocessors = (int)own.sm.smCount;
        return NULL;
    }

    if (options->multiprocessors == 0 || options->multiprocessors >= (unsigned)*multiprocessors)
        return DRIVER(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);

    TRY_IN(set_apart(gpu, multiprocessors), "%u multiprocessors", options->multiprocessors);
    return NULL;
}

static dotrt_error *create_recursive_lock(pthread_mutex_t *lock) {
    pthread_mutexattr_t kind;
    if (pthread_mutexattr_init(&kind) != 0)
        return error_out_of_memory();

    bool is_made = pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE) == 0 &&
                   pthread_mutex_init(lock, &kind) == 0;
    pthread_mutexattr_destroy(&kind);
    return is_made ? NULL : error_out_of_memory();
}

dotrt_error *context_take(struct gpu *gpu, int *multiprocessors) {
    int all;
    TRY(DRIVER(gpu, cuDeviceGetAttribute, &all, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
               gpu->device));

    *multiprocessors = all;
    TRY(choose_context(gpu, multiprocessors));
    if (*multiprocessors < all)
        TRY(create_recursive_lock(&gpu->part_lock));

    gpu->is_partial = *multiprocessors < all;
    return NULL;
}

dotrt_error *context_release(struct gpu *gpu) {
    if (gpu->is_partial)
        pthread_mutex_destroy(&gpu->part_lock);

    if (gpu->part)
        return DRIVER(gpu, cuGreenCtxDestroy, gpu->part);
    if (gpu->context && !gpu->base.options.context)
        return DRIVER(gpu, cuDevicePrimaryCtxRelease, gpu->device);
    return NULL;
}
