/* Prepares and enqueues a GEMM thunk as calls of cuBLASLt. */
#include "runtime/cuda/cublas/matmul.h"

/* cuBLASLt's heuristic may have no algorithm for a GEMM that the solver offered. The fallbacks are
 * the GEMM without its ReLU and a second kernel, and then the plain kernel. */
static dotrt_error *prepare(struct step_preparation *preparation) {
    const struct thunk *step = preparation->step;
    const struct epilogue *epilogue = &step->contraction.epilogue;
    const struct matmul *matmul;
    if (preparation->kernel_cache->base.device->is_offline)
        return NULL;

    TRY(matmul_prepare(preparation, step, &matmul));

    if (!matmul && epilogue->activation == DOTRT_RELU && !epilogue->saturates) {
        struct thunk without_relu = *step;
        without_relu.contraction.epilogue.activation = DOTRT_IDENTITY;
        TRY(matmul_prepare(preparation, &without_relu, &matmul));
        preparation->write_kernel = write_late_activation;
    }
    if (!matmul)
        preparation->write_kernel = write_plain_contraction;

    if (preparation->write_kernel && !preparation->conditions->only_queues)
        device_warn(preparation->kernel_cache->base.device,
                    matmul ? "cuBLASLt has no algorithm for '%s' with its ReLU, so a second kernel "
                             "applies the ReLU"
                           : "cuBLASLt has no algorithm for '%s', so the plain kernel runs it",
                    step->source);

    preparation->state = matmul;
    preparation->workspace_bytes = matmul ? matmul->workspace_bytes : 0;
    return NULL;
}

static dotrt_error *enqueue(const struct execution *execution, int index, void *stream) {
    const struct step *step = &execution->prepared->plan->steps.items[index];
    const struct thunk *thunk = step->thunk;
    const struct ready_step *ready = ready_step_of(execution, index);
    const struct gpu *gpu = gpu_of(execution->prepared->device);
    const struct matmul *matmul = ready->state;
    struct fixed_thunk storage;
    struct matmul resized;

    if (matmul && step->varies) {
        thunk = thunk_at_sizes(thunk, execution->addresses->sizes, &storage);

        /* A second kernel applies the ReLU that the matmul was prepared without. */
        if (ready->function)
            storage.thunk.contraction.epilogue.activation = DOTRT_IDENTITY;

        resized = *matmul;
        matmul = &resized;
        TRY(matmul_resize(gpu, thunk, execution->prepared->workspace_bytes[step->branch],
                          &resized));
    }

    for (int64_t call = 0; matmul && call < thunk->gemm.calls; call++) {
        void *addresses[MAX_CONTRACTION_ACCESSES] = {0};

        FOR_EACH_INDEXED(i, const struct access *, access, thunk->nest.accesses) {
            int64_t offset = access_offset(&thunk->nest, access, ROLE_LOOP, call);
            addresses[i] =
                access_address(execution->addresses, access) + offset * type_bytes(access->type);
        }

        TRY(matmul_call(gpu, thunk, matmul, addresses,
                        execution->addresses->workspaces[step->branch], stream));
    }
    return enqueue_kernel(execution, index, stream);
}

const struct library_hooks cublaslt_hooks = {prepare, enqueue};
