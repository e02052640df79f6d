/* Opens a GPU, and implements the back end's functions for memory and streams. */
#define _GNU_SOURCE /* for the recursive mutex initialiser */
#include "runtime/cuda/driver/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "runtime/cuda/cublas/releases.h"

enum {
    OLDEST_ARCHITECTURE = 75
};

static dotrt_error *ask_driver(const struct gpu *gpu, size_t bytes, void **memory) {
    union {
        CUdeviceptr number;
        void *pointer;
    } address = {0};

    TRY(DRIVER(gpu, cuMemAlloc, &address.number, bytes));
    *memory = address.pointer;
    return NULL;
}

static dotrt_error *allocate(dotrt_device *device, size_t bytes, void **memory) {
    struct context_guard guard;
    TRY(gpu_enter(gpu_of(device), &guard));

    dotrt_error *error = device->options.allocate ? device_ask_allocator(device, bytes, memory)
                                                  : ask_driver(gpu_of(device), bytes, memory);
    TRY_IN(gpu_leave(&guard, error), "%zu bytes on %s", bytes, device->name);
    return NULL;
}

static dotrt_error *try_to_free(dotrt_device *device, void *memory) {
    struct context_guard guard;
    TRY(gpu_enter(gpu_of(device), &guard));
    if (!device->options.free)
        return gpu_leave(&guard, DRIVER(guard.gpu, cuMemFree, device_pointer(memory)));

    device->options.free(device->options.allocator_user, memory);
    return gpu_leave(&guard, NULL);
}

/* Freeing fails only after a sticky CUDA error, which an earlier call has already reported. */
static void free_memory(dotrt_device *device, void *memory) {
    dotrt_error_free(try_to_free(device, memory));
}

static dotrt_error *allocate_host(dotrt_device *device, size_t bytes, void **host) {
    struct context_guard guard;
    TRY(gpu_enter(gpu_of(device), &guard));
    TRY_IN(gpu_leave(&guard, DRIVER(guard.gpu, cuMemAllocHost, host, bytes)),
           "%zu bytes of page-locked memory", bytes);
    return NULL;
}

static dotrt_error *try_to_free_host(dotrt_device *device, void *host) {
    struct context_guard guard;
    TRY(gpu_enter(gpu_of(device), &guard));
    return gpu_leave(&guard, DRIVER(guard.gpu, cuMemFreeHost, host));
}

static void free_host(dotrt_device *device, void *host) {
    dotrt_error_free(try_to_free_host(device, host));
}

static dotrt_error *wait_for_stream(dotrt_device *device, void *stream) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), stream, &guard));
    return gpu_leave(&guard, DRIVER(guard.gpu, cuStreamSynchronize, guard.stream));
}

static dotrt_error *query_stream(dotrt_device *device, void *stream, bool *has_finished) {
    const struct driver_library *driver = &gpu_of(device)->driver;
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), stream, &guard));

    CUresult status = driver->cuStreamQuery(guard.stream);
    *has_finished = status == CUDA_SUCCESS;
    return gpu_leave(&guard, status == CUDA_ERROR_NOT_READY
                                 ? NULL
                                 : driver_error(driver, status, "cuStreamQuery"));
}

static dotrt_error *is_capturing(dotrt_device *device, void *stream, bool *answer) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    struct context_guard guard;

    TRY(gpu_enter_stream(gpu_of(device), stream, &guard));
    TRY(gpu_leave(&guard, DRIVER(guard.gpu, cuStreamGetCaptureInfo, guard.stream, &status, NULL,
                                 NULL, NULL, NULL, NULL)));
    *answer = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return NULL;
}

static dotrt_error *enqueue_copy(dotrt_device *device, const struct copy *copy, void *stream) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), stream, &guard));
    return gpu_leave(&guard, DRIVER(guard.gpu, cuMemcpyAsync, device_pointer(copy->to),
                                    device_pointer(copy->from), copy->bytes, guard.stream));
}

static dotrt_error *write_memory(dotrt_device *device, void *memory, const void *host,
                                 size_t bytes) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), NULL, &guard));
    TRY(gpu_leave(&guard, DRIVER(guard.gpu, cuMemcpyHtoDAsync, device_pointer(memory), host, bytes,
                                 guard.stream)));
    return wait_for_stream(device, NULL);
}

static dotrt_error *read_memory(dotrt_device *device, void *host, const void *memory,
                                size_t bytes) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), NULL, &guard));
    TRY(gpu_leave(&guard, DRIVER(guard.gpu, cuMemcpyDtoHAsync, host, device_pointer(memory), bytes,
                                 guard.stream)));
    return wait_for_stream(device, NULL);
}

static dotrt_error *fill_memory(dotrt_device *device, void *memory, uint8_t byte, size_t bytes,
                                void *stream) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), stream, &guard));
    return gpu_leave(&guard, DRIVER(guard.gpu, cuMemsetD8Async, device_pointer(memory), byte, bytes,
                                    guard.stream));
}

static dotrt_error *verify_memory(dotrt_device *device, const void *memory) {
    struct gpu *gpu = gpu_of(device);
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    int ordinal = 0;
    void *answers[] = {&type, &ordinal};

    struct context_guard guard;
    TRY(gpu_enter(gpu, &guard));
    TRY(gpu_leave(&guard, DRIVER(gpu, cuPointerGetAttributes, COUNT_OF(asked), asked, answers,
                                 device_pointer(memory))));

    if (type == 0)
        return INVALID("its address %p is not memory that %s can reach", memory, device->name);
    if (type == CU_MEMORYTYPE_DEVICE && ordinal != gpu->ordinal)
        return INVALID("its address %p is on cuda:%d, not on %s", memory, ordinal, device->name);
    return NULL;
}

static dotrt_error *destroy_handles(struct gpu *gpu) {
    struct context_guard guard;
    TRY(gpu_enter(gpu, &guard));

    dotrt_error *error = gpu->handle ? CUBLASLT(gpu, cublasLtDestroy, gpu->handle) : NULL;

    for (void *handle; (handle = pool_take(&gpu->blas_handles));)
        error = error_first(
            error, cublas_error(&gpu->matmul, gpu->blas.cublasDestroy(handle), "cublasDestroy"));
    for (void *stream; (stream = pool_take(&gpu->capture_streams));)
        error = error_first(error, DRIVER(gpu, cuStreamDestroy, stream));

    if (gpu->stream && !gpu->base.options.stream)
        error = error_first(error, DRIVER(gpu, cuStreamDestroy, gpu->stream));
    return gpu_leave(&guard, error);
}

static void close_device(dotrt_device *device) {
    struct gpu *gpu = gpu_of(device);
    if (gpu->context)
        dotrt_error_free(destroy_handles(gpu));
    dotrt_error_free(context_release(gpu));

    pthread_mutex_destroy(&gpu->context_lock);
    pthread_mutex_destroy(&gpu->stream_lock);
    pthread_mutex_destroy(&gpu->capture_streams.lock);
    pthread_mutex_destroy(&gpu->blas_handles.lock);
    free(gpu);
}

static dotrt_error *with_context(dotrt_device *device, device_work *work, void *context) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(device), NULL, &guard));
    return gpu_leave(&guard, work(context, guard.stream));
}

static const struct backend backend = {
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .allocate_host = allocate_host,
    .free_host = free_host,
    .write = write_memory,
    .read = read_memory,
    .fill = fill_memory,
    .copy = enqueue_copy,
    .wait = wait_for_stream,
    .query = query_stream,
    .is_capturing = is_capturing,
    .with_context = with_context,
    .verify_memory = verify_memory,
    .open_kernel_cache = gpu_open_kernel_cache,
    .close_kernel_cache = gpu_close_kernel_cache,
    .save_kernel_cache = gpu_save_kernel_cache,
    .prepare = gpu_prepare,
    .release_prepared = gpu_release_prepared,
    .enqueue = gpu_enqueue,
    .graphs = &gpu_graphs,
};

/* Takes the device from the caller's context. A CUdevice equals its ordinal. */
static dotrt_error *follow_context(struct gpu *gpu) {
    CUcontext context = gpu->base.options.context, left;
    TRY_IN(DRIVER(gpu, cuCtxPushCurrent, context), "the caller's context");

    dotrt_error *error = DRIVER(gpu, cuCtxGetDevice, &gpu->device);
    TRY(error_first(error, DRIVER(gpu, cuCtxPopCurrent, &left)));

    if (gpu->ordinal >= 0 && gpu->ordinal != gpu->device)
        return INVALID("the caller's context is on cuda:%d", gpu->device);
    gpu->ordinal = gpu->device;
    return NULL;
}

static dotrt_error *find_device(struct gpu *gpu) {
    int count;
    TRY(load_driver(&gpu->driver));

    dotrt_error *failure = DRIVER(gpu, cuInit, 0);
    if (failure) {
        dotrt_error *error = error_new(DOTRT_UNAVAILABLE, "the driver does not start: %s",
                                       dotrt_error_message(failure));
        dotrt_error_free(failure);
        return error;
    }

    if (gpu->driver.version < OLDEST_CUDA)
        return error_new(DOTRT_UNAVAILABLE, "the driver supports only CUDA %d.%d; " DRIVER_ADVICE,
                         release_major(gpu->driver.version), release_minor(gpu->driver.version));

    if (gpu->base.options.context)
        return follow_context(gpu);

    gpu->ordinal = (int)max64(gpu->ordinal, 0);
    TRY(DRIVER(gpu, cuDeviceGetCount, &count));
    if (gpu->ordinal >= count)
        return error_new(DOTRT_UNAVAILABLE, "this machine has %d GPU%s", count,
                         count == 1 ? "" : "s");
    return DRIVER(gpu, cuDeviceGet, &gpu->device, gpu->ordinal);
}

static dotrt_error *describe(struct gpu *gpu, int multiprocessors) {
    struct gpu_report report = {.multiprocessors = multiprocessors};
    int major, minor;
    char name[96];

    const struct {
        CUdevice_attribute attribute;
        int *value;
    } asked[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &report.all_multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &report.shared_bytes},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, &report.kilohertz},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &report.memory_kilohertz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &report.bus_bits},
        {CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, &report.f64_ratio},
    };

    TRY(DRIVER(gpu, cuDeviceGetName, name, sizeof name, gpu->device));
    for (int i = 0; i < COUNT_OF(asked); i++)
        TRY(DRIVER(gpu, cuDeviceGetAttribute, asked[i].value, asked[i].attribute, gpu->device));

    report.architecture = 10 * major + minor;
    if (report.architecture < OLDEST_ARCHITECTURE)
        return error_new(DOTRT_UNAVAILABLE, "%s has compute capability %d.%d, but dotrt needs 7.5",
                         name, major, minor);

    cuda_reported_target(&report, &gpu->base.target);
    snprintf(gpu->base.target.description, sizeof gpu->base.target.description, "%s", name);
    gpu->compiler_options.architecture = report.architecture;
    return NULL;
}

/* Makes the GPU plan as the target that the options name. An earlier architecture's kernels are
 * compiled as its PTX, and a later one's for this GPU. The description tells the tuning results
 * from the GPU's usual ones. */
static dotrt_error *adopt_target(struct gpu *gpu) {
    struct target *own = &gpu->base.target, named;
    const char *name = gpu->base.options.target;
    if (!name || !cuda_named_target(name, &named))
        return NULL;

    snprintf(named.description, sizeof named.description, "%.100s as %s", own->description, name);
    gpu->compiler_options.wants_ptx = named.architecture < own->architecture;
    gpu->compiler_options.architecture = (int)min64(named.architecture, own->architecture);

    if (!cuda_target_adopt(own, &named))
        return INVALID("%s lacks the instructions or the shared memory that plans for %s use",
                       own->description, name);
    return NULL;
}

static dotrt_error *adopt_stream(struct gpu *gpu) {
    CUstream stream = gpu->base.options.stream;
    CUcontext context;
    if (stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
        return INVALID("a default stream cannot be the device's own");

    TRY(DRIVER(gpu, cuStreamGetCtx, stream, &context));
    if (context != gpu->context)
        return INVALID("the caller's stream belongs to another context");

    gpu->stream = stream;
    return NULL;
}

/* The device's stream is a blocking one, since a caller who passes NULL for a stream expects the
 * work to be ordered with CUDA's default stream. */
static dotrt_error *create_handles(struct gpu *gpu) {
    TRY(gpu->base.options.stream ? adopt_stream(gpu)
                                 : DRIVER(gpu, cuStreamCreate, &gpu->stream, CU_STREAM_DEFAULT));
    return CUBLASLT(gpu, cublasLtCreate, &gpu->handle);
}

static void look_for_compiler(struct gpu *gpu) {
    dotrt_error *missing = load_compiler(gpu_library_search(gpu), &gpu->compiler);
    if (!missing)
        gpu->compiler_build = compiler_build(&gpu->compiler);
    gpu->base.target.lacks_compiler = missing != NULL;
    dotrt_error_free(missing);
}

static dotrt_error *start(struct gpu *gpu) {
    TRY(find_device(gpu));
    snprintf(gpu->base.name, sizeof gpu->base.name, "cuda:%d", gpu->ordinal);

    int multiprocessors;
    TRY(context_take(gpu, &multiprocessors));
    TRY(describe(gpu, multiprocessors));
    TRY(load_matmul(gpu_library_search(gpu), &gpu->matmul));
    cublaslt_restrict_target(gpu->matmul.version, &gpu->base.target);
    look_for_compiler(gpu);
    TRY(adopt_target(gpu));
    snprintf(gpu->base.libraries, sizeof gpu->base.libraries, "%d multiprocessors and cuBLASLt %zu",
             multiprocessors, gpu->matmul.cublasLtGetVersion());

    struct context_guard guard;
    TRY(gpu_enter(gpu, &guard));
    return gpu_leave(&guard, create_handles(gpu));
}

static dotrt_error *start_offline(struct gpu *gpu, const struct target *target) {
    gpu->base.is_offline = true;
    gpu->base.target = *target;
    gpu->compiler_options.architecture = target->architecture;
    snprintf(gpu->base.name, sizeof gpu->base.name, "%s", target->table_name);

    TRY(load_compiler(gpu_library_search(gpu), &gpu->compiler));
    gpu->compiler_build = compiler_build(&gpu->compiler);
    snprintf(gpu->base.libraries, sizeof gpu->base.libraries, "NVRTC %d.%d",
             release_major(gpu->compiler.version), release_minor(gpu->compiler.version));
    return NULL;
}

static struct gpu *gpu_new(int ordinal, const dotrt_device_options *options) {
    struct gpu *gpu = malloc(sizeof *gpu);
    if (!gpu)
        return NULL;

    *gpu = (struct gpu){
        .base = {.backend = &backend, .options = *options},
        .compiler_options.uses_cache = !(options->flags & DOTRT_NO_CACHE),
        .ordinal = ordinal,
        .context_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
        .stream_lock = PTHREAD_MUTEX_INITIALIZER,
        .capture_streams.lock = PTHREAD_MUTEX_INITIALIZER,
        .blas_handles.lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return gpu;
}

dotrt_error *cuda_open(int ordinal, const dotrt_device_options *options, dotrt_device **device) {
    struct gpu *gpu = gpu_new(ordinal, options);
    REQUIRE_MEMORY(gpu);
    return HAND_OVER(start(gpu), &gpu->base, device, close_device);
}

dotrt_error *cuda_open_offline(const struct target *target, const dotrt_device_options *options,
                               dotrt_device **device) {
    struct gpu *gpu = gpu_new(-1, options);
    REQUIRE_MEMORY(gpu);
    return HAND_OVER(start_offline(gpu, target), &gpu->base, device, close_device);
}
