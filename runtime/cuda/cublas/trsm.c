/* Runs triangular solves with cuBLAS's trsm. cuBLAS is column-major and sees dotrt's row-major
 * matrices transposed, so the side and the triangle flip, and m and n swap. The workspace holds a
 * batch's arrays of pointers, and then cuBLAS's own workspace. */
#include "runtime/cuda/driver/gpu.h"

#include "base/numbers.h"

enum {
    MAX_BATCH = 32768, /* some of cuBLAS's kernels take at most 65,535 */
};

struct trsm {
    const struct blas_library *blas;
    cublasHandle_t handle;
    dotrt_type type;
    cublasSideMode_t side;
    cublasFillMode_t half;
    cublasOperation_t op;
    cublasDiagType_t diagonal;
    int m, n, order;
};

static const cuComplex short_one = {1, 0};
static const cuDoubleComplex one = {1, 0};

#define TRSM(function, alpha, ...)                                                                 \
    call->blas->function(call->handle, call->side, call->half, call->op, call->diagonal, call->m,  \
                         call->n, alpha, __VA_ARGS__)

static cublasStatus_t solve_one(const struct trsm *call, const void *a, void *b) {
    switch (call->type) {
    case DOTRT_F32:
        return TRSM(cublasStrsm, &short_one.x, a, call->order, b, call->m);
    case DOTRT_F64:
        return TRSM(cublasDtrsm, &one.x, a, call->order, b, call->m);
    case DOTRT_C64:
        return TRSM(cublasCtrsm, &short_one, a, call->order, b, call->m);
    default:
        return TRSM(cublasZtrsm, &one, a, call->order, b, call->m);
    }
}

static cublasStatus_t solve_batch(const struct trsm *call, void *a, void *b, int count) {
    switch (call->type) {
    case DOTRT_F32:
        return TRSM(cublasStrsmBatched, &short_one.x, a, call->order, b, call->m, count);
    case DOTRT_F64:
        return TRSM(cublasDtrsmBatched, &one.x, a, call->order, b, call->m, count);
    case DOTRT_C64:
        return TRSM(cublasCtrsmBatched, &short_one, a, call->order, b, call->m, count);
    default:
        return TRSM(cublasZtrsmBatched, &one, a, call->order, b, call->m, count);
    }
}

static dotrt_error *solve(const struct gpu *gpu, cublasHandle_t handle,
                          const struct addresses *addresses, const struct step *step,
                          CUstream stream) {
    static const cublasOperation_t operations[] = {CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C};
    const struct matmul_library *names = &gpu->matmul;
    struct fixed_thunk storage;
    const struct thunk *thunk = thunk_at_sizes(step->thunk, addresses->sizes, &storage);
    char *workspace = addresses->workspaces[step->branch];

    struct trsm call = {
        .blas = &gpu->blas,
        .handle = handle,
        .type = thunk_access(thunk, 0)->type,
        .side = thunk->solve.left_side ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT,
        .half = thunk->solve.lower ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER,
        .op = operations[thunk->solve.transpose],
        .diagonal = thunk->solve.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT,
        .m = (int)nest_size(&thunk->nest, ROLE_N),
        .n = (int)nest_size(&thunk->nest, ROLE_M),
        .order = (int)nest_size(&thunk->nest, ROLE_K),
    };

    /* cublasSetStream resets the workspace, so it comes first. */
    TRY(cublas_error(names, call.blas->cublasSetStream(call.handle, stream), "cublasSetStream"));
    TRY(cublas_error(names,
                     call.blas->cublasSetWorkspace(call.handle,
                                                   workspace + trsm_pointer_bytes(step->thunk),
                                                   TRSM_LIBRARY_WORKSPACE),
                     "cublasSetWorkspace"));

    int64_t batch = nest_size(&thunk->nest, ROLE_BATCH);
    if (trsm_is_batched(step->thunk)) {
        void **pointers = (void **)workspace;
        for (int64_t first = 0; first < batch; first += MAX_BATCH) {
            int count = (int)min64(MAX_BATCH, batch - first);
            TRY(cublas_error(names,
                             solve_batch(&call, pointers + first, pointers + batch + first, count),
                             "batched trsm"));
        }
        return NULL;
    }

    for (int64_t i = 0; i < batch; i++) {
        int64_t bytes = i * type_bytes(call.type);
        const char *a =
            access_address(addresses, thunk_access(thunk, 0)) + bytes * call.order * call.order;
        char *b = access_address(addresses, thunk_access(thunk, 1)) + bytes * call.m * call.n;
        TRY(cublas_error(names, solve_one(&call, a, b), "trsm"));
    }
    return NULL;
}

/* A cuBLAS handle holds a stream and a workspace, so each thread borrows its own to enqueue. */
static dotrt_error *take_handle(struct gpu *gpu, cublasHandle_t *handle) {
    *handle = pool_take(&gpu->blas_handles);
    return *handle ? NULL
                   : cublas_error(&gpu->matmul, gpu->blas.cublasCreate(handle), "cublasCreate");
}

static dotrt_error *return_handle(struct gpu *gpu, cublasHandle_t handle) {
    if (pool_return(&gpu->blas_handles, handle))
        return NULL;
    return cublas_error(&gpu->matmul, gpu->blas.cublasDestroy(handle), "cublasDestroy");
}

static dotrt_error *load_once(struct gpu *gpu) {
    struct blas_library library;
    if (gpu->blas.cublasCreate)
        return NULL;

    TRY(load_blas(&gpu->matmul, &library));
    gpu->blas = library;
    return NULL;
}

/* Loads cuBLAS and leaves a handle in the pool, so that enqueueing need not create one. */
static dotrt_error *prepare(struct step_preparation *preparation) {
    struct gpu *gpu = gpu_of(preparation->kernel_cache->base.device);
    preparation->write_kernel = trsm_is_batched(preparation->step) ? write_trsm_pointers : NULL;
    if (gpu->base.is_offline)
        return NULL;

    pthread_mutex_lock(&gpu->blas_handles.lock);
    dotrt_error *error = load_once(gpu);
    pthread_mutex_unlock(&gpu->blas_handles.lock);

    cublasHandle_t handle;
    TRY(error);
    TRY(take_handle(gpu, &handle));
    return return_handle(gpu, handle);
}

static dotrt_error *enqueue(const struct execution *execution, int index, void *stream) {
    const struct step *step = &execution->prepared->plan->steps.items[index];
    struct gpu *gpu = gpu_of(execution->prepared->device);
    cublasHandle_t handle;

    TRY(enqueue_kernel(execution, index, stream));
    TRY(take_handle(gpu, &handle));

    dotrt_error *error = solve(gpu, handle, execution->addresses, step, stream);
    return error_first(error, return_handle(gpu, handle));
}

const struct library_hooks trsm_hooks = {prepare, enqueue};
