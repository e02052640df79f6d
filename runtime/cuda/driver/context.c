/* Chooses a device's CUDA context: the caller's, the primary context, or a green context with only
 * some of the SMs. */
#include "runtime/cuda/driver/gpu.h"

static dotrt_error *create_green_context(struct gpu *gpu, int *multiprocessors) {
    CUdevResource whole, part = {0};
    CUdevResourceDesc description;
    unsigned parts = 1;

    TRY(DRIVER(gpu, cuDeviceGetDevResource, gpu->device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    TRY(DRIVER(gpu, cuDevSmResourceSplitByCount, &part, &parts, &whole, NULL, 0,
               gpu->base.options.multiprocessors));
    if (parts == 0)
        return UNSUPPORTED("the driver has no such part of the GPU");

    TRY(DRIVER(gpu, cuDevResourceGenerateDesc, &description, &part, 1));
    TRY(DRIVER(gpu, cuGreenCtxCreate, &gpu->green_context, description, gpu->device,
               CU_GREEN_CTX_DEFAULT_STREAM));

    *multiprocessors = (int)part.sm.smCount;
    return DRIVER(gpu, cuCtxFromGreenCtx, &gpu->context, gpu->green_context);
}

static dotrt_error *choose_context(struct gpu *gpu, int *multiprocessors) {
    const dotrt_device_options *options = &gpu->base.options;

    if (options->context) {
        CUdevResource own = {0};
        TRY(DRIVER(gpu, cuCtxGetDevResource, options->context, &own, CU_DEV_RESOURCE_TYPE_SM));

        gpu->context = options->context;
        *multiprocessors = (int)own.sm.smCount;
        return NULL;
    }

    if (options->multiprocessors == 0 || options->multiprocessors >= (unsigned)*multiprocessors)
        return DRIVER(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);

    TRY_IN(create_green_context(gpu, multiprocessors), "%u multiprocessors",
           options->multiprocessors);
    return NULL;
}

dotrt_error *context_take(struct gpu *gpu, int *multiprocessors) {
    int all = 0;
    TRY(DRIVER(gpu, cuDeviceGetAttribute, &all, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
               gpu->device));

    *multiprocessors = all;
    TRY(choose_context(gpu, multiprocessors));
    gpu->is_partial = *multiprocessors < all;
    return NULL;
}

dotrt_error *context_release(struct gpu *gpu) {
    if (gpu->green_context)
        return DRIVER(gpu, cuGreenCtxDestroy, gpu->green_context);
    if (gpu->context && !gpu->base.options.context)
        return DRIVER(gpu, cuDevicePrimaryCtxRelease, gpu->device);
    return NULL;
}
