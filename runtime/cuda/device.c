/* Opening a GPU, and its memory. */
#include "runtime/cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

enum {
    OLDEST_DRIVER = 13000,
    OLDEST_ARCHITECTURE = 75,
};

dotrt_error *gpu_enter(const struct gpu *gpu, struct visit *visit) {
    CUcontext left;
    *visit = (struct visit){gpu, CU_STREAM_CAPTURE_MODE_RELAXED};
    TRY(DRIVER(gpu, cuCtxPushCurrent, gpu->context));

    dotrt_error *error = DRIVER(gpu, cuThreadExchangeStreamCaptureMode, &visit->other_mode);
    return error ? error_first(error, DRIVER(gpu, cuCtxPopCurrent, &left)) : NULL;
}

dotrt_error *gpu_leave(struct visit *visit, dotrt_error *error) {
    CUcontext left;
    error = error_first(error,
                        DRIVER(visit->gpu, cuThreadExchangeStreamCaptureMode, &visit->other_mode));
    return error_first(error, DRIVER(visit->gpu, cuCtxPopCurrent, &left));
}

static CUdeviceptr device_pointer(const void *memory) {
    return (CUdeviceptr)(uintptr_t)memory;
}

static dotrt_error *allocate(dotrt_device *device, size_t bytes, void **memory) {
    const struct gpu *gpu = (struct gpu *)device;
    union {
        CUdeviceptr number;
        void *pointer;
    } address = {0};

    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    TRY_IN(gpu_leave(&visit, DRIVER(gpu, cuMemAlloc, &address.number, bytes)), "%zu bytes on %s",
           bytes, device->name);

    *memory = address.pointer;
    return NULL;
}

static dotrt_error *try_to_free(const struct gpu *gpu, void *memory) {
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    return gpu_leave(&visit, DRIVER(gpu, cuMemFree, device_pointer(memory)));
}

/* Releasing fails only once the device has, and the call that met that failure has reported it. */
static void free_memory(dotrt_device *device, void *memory) {
    dotrt_error_free(try_to_free((struct gpu *)device, memory));
}

static dotrt_error *wait_for_stream(dotrt_device *device, void *stream) {
    const struct gpu *gpu = (struct gpu *)device;
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    return gpu_leave(&visit, DRIVER(gpu, cuStreamSynchronize, stream ? stream : gpu->stream));
}

static dotrt_error *write_memory(dotrt_device *device, void *memory, const void *host,
                                 size_t bytes) {
    const struct gpu *gpu = (struct gpu *)device;
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    TRY(gpu_leave(
        &visit, DRIVER(gpu, cuMemcpyHtoDAsync, device_pointer(memory), host, bytes, gpu->stream)));
    return wait_for_stream(device, NULL);
}

static dotrt_error *read_memory(dotrt_device *device, void *host, const void *memory,
                                size_t bytes) {
    const struct gpu *gpu = (struct gpu *)device;
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    TRY(gpu_leave(
        &visit, DRIVER(gpu, cuMemcpyDtoHAsync, host, device_pointer(memory), bytes, gpu->stream)));
    return wait_for_stream(device, NULL);
}

static dotrt_error *verify_memory(dotrt_device *device, const void *memory) {
    const struct gpu *gpu = (struct gpu *)device;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    int ordinal = 0;
    void *answers[] = {&type, &ordinal};

    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    TRY(gpu_leave(&visit, DRIVER(gpu, cuPointerGetAttributes, COUNT_OF(asked), asked, answers,
                                 device_pointer(memory))));

    if (type == 0)
        return INVALID("its address %p is not memory that %s can reach", memory, device->name);
    if (type == CU_MEMORYTYPE_DEVICE && ordinal != gpu->ordinal)
        return INVALID("its address %p is on cuda:%d, not on %s", memory, ordinal, device->name);
    return NULL;
}

static dotrt_error *release_context(const struct gpu *gpu) {
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));

    dotrt_error *error = gpu->handle ? CUBLASLT(gpu, cublasLtDestroy, gpu->handle) : NULL;
    if (gpu->stream)
        error = error_first(error, DRIVER(gpu, cuStreamDestroy, gpu->stream));

    error = gpu_leave(&visit, error);
    return error_first(error, DRIVER(gpu, cuDevicePrimaryCtxRelease, gpu->device));
}

static void close_device(dotrt_device *device) {
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->context)
        dotrt_error_free(release_context(gpu));
    free(gpu);
}

static const struct backend backend = {
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .write = write_memory,
    .read = read_memory,
    .wait = wait_for_stream,
    .verify_memory = verify_memory,
    .prepare = gpu_prepare,
    .release_prepared = gpu_release_prepared,
    .bind = gpu_bind,
    .release_bound = gpu_release_bound,
    .enqueue = gpu_enqueue,
};

static dotrt_error *find_device(struct gpu *gpu) {
    int version, count;
    TRY(load_driver(&gpu->driver));

    dotrt_error *failure = DRIVER(gpu, cuInit, 0);
    if (failure) {
        dotrt_error *error = error_new(DOTRT_UNAVAILABLE, "%s", dotrt_error_message(failure));
        dotrt_error_free(failure);
        return error;
    }

    TRY(DRIVER(gpu, cuDriverGetVersion, &version));
    if (version < OLDEST_DRIVER)
        return error_new(DOTRT_UNAVAILABLE, "the driver supports CUDA %d.%d, but dotrt needs 13.0",
                         version / 1000, version % 1000 / 10);

    TRY(DRIVER(gpu, cuDeviceGetCount, &count));
    if (gpu->ordinal >= count)
        return error_new(DOTRT_UNAVAILABLE, "this machine has %d GPU%s", count,
                         count == 1 ? "" : "s");
    return DRIVER(gpu, cuDeviceGet, &gpu->device, gpu->ordinal);
}

/* The rates stay an H100's, scaled by the number of multiprocessors. They only rank choices. */
static dotrt_error *describe(struct gpu *gpu) {
    struct target *target = &gpu->base.target;
    int major, minor, multiprocessors;
    char name[96];

    TRY(DRIVER(gpu, cuDeviceGetName, name, sizeof name, gpu->device));
    TRY(DRIVER(gpu, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
               gpu->device));
    TRY(DRIVER(gpu, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
               gpu->device));
    TRY(DRIVER(gpu, cuDeviceGetAttribute, &multiprocessors,
               CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device));

    cuda_target(target);
    double scale = (double)multiprocessors / target->multiprocessors;
    for (int type = 0; type < TYPE_COUNT; type++)
        target->rates[type] *= scale;

    target->tf32_rate *= scale;
    target->bandwidth *= scale;
    target->multiprocessors = multiprocessors;
    target->architecture = 10 * major + minor;
    snprintf(target->description, sizeof target->description, "%s", name);

    if (target->architecture < OLDEST_ARCHITECTURE)
        return error_new(DOTRT_UNAVAILABLE,
                         "%s has compute capability %d.%d, but CUDA 13 needs 7.5", name, major,
                         minor);
    return NULL;
}

static dotrt_error *start(struct gpu *gpu) {
    TRY(find_device(gpu));
    TRY(describe(gpu));
    TRY(load_matmul(&gpu->matmul));
    TRY(load_compiler(&gpu->compiler));

    TRY(DRIVER(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device));
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));

    /* A blocking stream, since a caller who passes the null stream expects to be ordered with it.
     */
    dotrt_error *error = DRIVER(gpu, cuStreamCreate, &gpu->stream, CU_STREAM_DEFAULT);
    if (!error)
        error = CUBLASLT(gpu, cublasLtCreate, &gpu->handle);
    return gpu_leave(&visit, error);
}

dotrt_error *cuda_open(int ordinal, dotrt_device **device) {
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return error_out_of_memory();

    gpu->base.backend = &backend;
    gpu->ordinal = ordinal;
    snprintf(gpu->base.name, sizeof gpu->base.name, "cuda:%d", ordinal);

    dotrt_error *error = start(gpu);
    if (error)
        close_device(&gpu->base);
    else
        *device = &gpu->base;
    return error;
}
