/* Makes the device's context current on the caller's thread and restores the thread afterwards.
 * Also holds the pools through which threads share handles. */
#include "runtime/cuda/driver/gpu.h"

dotrt_error *offline_error(const struct gpu *gpu) {
    return UNSUPPORTED("the device '%s' has no GPU, and can only compile and save plans",
                       gpu->base.name);
}

static dotrt_error *make_current(struct gpu *gpu, struct context_guard *guard) {
    CUcontext left;
    TRY(DRIVER(gpu, cuCtxPushCurrent, gpu->context));

    dotrt_error *error = DRIVER(gpu, cuThreadExchangeStreamCaptureMode, &guard->other_mode);
    return error ? error_first(error, DRIVER(gpu, cuCtxPopCurrent, &left)) : NULL;
}

dotrt_error *gpu_enter(struct gpu *gpu, struct context_guard *guard) {
    *guard = (struct context_guard){gpu, .other_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    if (gpu->base.is_offline)
        return NULL;
    if (gpu->is_partial)
        pthread_mutex_lock(&gpu->context_lock);

    dotrt_error *error = make_current(gpu, guard);
    if (error && gpu->is_partial)
        pthread_mutex_unlock(&gpu->context_lock);
    return error;
}

dotrt_error *gpu_enter_stream(struct gpu *gpu, void *stream, struct context_guard *guard) {
    if (gpu->base.is_offline)
        return offline_error(gpu);
    if (gpu->green_context && stream && stream != gpu->stream)
        return INVALID("only the device's own stream keeps to its limit on multiprocessors");

    TRY(gpu_enter(gpu, guard));
    guard->stream = stream ? stream : gpu->stream;

    guard->holds_stream_lock = guard->stream == gpu->base.options.stream;
    if (guard->holds_stream_lock)
        pthread_mutex_lock(&gpu->stream_lock);
    return NULL;
}

dotrt_error *gpu_leave(struct context_guard *guard, dotrt_error *error) {
    CUcontext left;
    if (guard->gpu->base.is_offline)
        return error;
    if (guard->holds_stream_lock)
        pthread_mutex_unlock(&guard->gpu->stream_lock);

    error = error_first(error,
                        DRIVER(guard->gpu, cuThreadExchangeStreamCaptureMode, &guard->other_mode));
    error = error_first(error, DRIVER(guard->gpu, cuCtxPopCurrent, &left));

    if (guard->gpu->is_partial)
        pthread_mutex_unlock(&guard->gpu->context_lock);
    return error;
}

void *pool_take(struct pool *pool) {
    pthread_mutex_lock(&pool->lock);
    void *handle = pool->count > 0 ? pool->idle[--pool->count] : NULL;
    pthread_mutex_unlock(&pool->lock);
    return handle;
}

bool pool_return(struct pool *pool, void *handle) {
    pthread_mutex_lock(&pool->lock);
    bool has_room = pool->count < MAX_IDLE_HANDLES;
    if (has_room)
        pool->idle[pool->count++] = handle;

    pthread_mutex_unlock(&pool->lock);
    return has_room;
}
