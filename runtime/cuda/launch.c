/* Binding and enqueueing. */
#include "runtime/cuda/gpu.h"

#include <stdlib.h>

static dotrt_error *launch_kernel(const struct gpu_bound *bound, const struct step *step,
                                  const struct kernel_launch *launch, CUstream stream) {
    const struct gpu_prepared *prepared = (const struct gpu_prepared *)bound->base.prepared;
    const struct addresses *addresses = bound->base.addresses;
    void *pointers[MAX_ACCESSES + 1];
    void *arguments[MAX_ACCESSES + 1];

    for (int i = 0; i < launch->argument_count; i++) {
        if (launch->arguments[i] == WORKSPACE_ARGUMENT) {
            pointers[i] = addresses->workspaces[step->branch];
        } else {
            const struct access *access = thunk_access(step->thunk, launch->arguments[i]);
            pointers[i] = addresses->buffers[access->buffer] + kernel_pointer_offset(access);
        }
        arguments[i] = &pointers[i];
    }

    return DRIVER(gpu_of(&prepared->base), cuLaunchKernel, prepared->functions[launch->function],
                  launch->blocks, 1, 1, launch->threads, 1, 1, 0, stream, arguments, NULL);
}

dotrt_error *enqueue_step(const struct gpu_bound *bound, int index, CUstream stream) {
    const struct gpu_prepared *prepared = (const struct gpu_prepared *)bound->base.prepared;
    const struct step *step = &prepared->base.plan->steps.items[index];
    const struct ready_step *ready = &prepared->steps[index];

    dotrt_error *error =
        ready->has_kernel ? launch_kernel(bound, step, &ready->launch, stream) : NULL;
    if (!error && ready->matmul)
        error = matmul_enqueue(bound, step, ready->matmul, stream);
    if (!error && step->thunk->kind == THUNK_SOLVE)
        error = trsm_enqueue(bound, step, stream);

    return error ? error_wrap(error, "instruction '%s'", step->thunk->source) : NULL;
}

dotrt_error *gpu_enqueue(const struct bound *base, int first, int end, void *given_stream) {
    const struct gpu_bound *bound = (const struct gpu_bound *)base;
    const struct gpu *gpu = gpu_of(base->prepared);
    CUstream stream = given_stream ? given_stream : gpu->stream;

    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    if (bound->graph && end - first == base->prepared->plan->steps.count)
        return gpu_leave(&visit, replay_graph(bound, stream));

    dotrt_error *error = NULL;
    for (int index = first; !error && index < end; index++)
        error = enqueue_step(bound, index, stream);
    return gpu_leave(&visit, error);
}

static dotrt_error *make_bound(struct gpu_bound *bound, dotrt_launch_mode mode) {
    const struct gpu_prepared *prepared = (const struct gpu_prepared *)bound->base.prepared;
    const struct gpu *gpu = gpu_of(&prepared->base);

    if (prepared->has_solves) {
        TRY(load_blas(&bound->blas));
        TRY(cublas_error(&gpu->matmul, bound->blas.cublasCreate(&bound->blas_handle),
                         "cublasCreate"));
    }

    if (mode == DOTRT_LAUNCH_GRAPH && prepared->base.plan->steps.count > 0)
        TRY_IN(record_graph(bound), "recording the graph");
    return NULL;
}

dotrt_error *gpu_bind(struct bound request, dotrt_launch_mode mode, struct bound **result) {
    const struct gpu *gpu = gpu_of(request.prepared);
    struct gpu_bound *bound = calloc(1, sizeof *bound);
    if (!bound)
        return error_out_of_memory();

    bound->base = request;
    struct visit visit;
    dotrt_error *error = gpu_enter(gpu, &visit);
    if (!error)
        error = gpu_leave(&visit, make_bound(bound, mode));

    if (error)
        gpu_release_bound(&bound->base);
    else
        *result = &bound->base;
    return error;
}

static dotrt_error *destroy(const struct gpu *gpu, const struct gpu_bound *bound) {
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));

    dotrt_error *error = bound->instance ? DRIVER(gpu, cuGraphExecDestroy, bound->instance) : NULL;
    if (bound->graph)
        error = error_first(error, DRIVER(gpu, cuGraphDestroy, bound->graph));
    if (bound->blas_handle)
        error = error_first(error, cublas_error(&gpu->matmul,
                                                bound->blas.cublasDestroy(bound->blas_handle),
                                                "cublasDestroy"));
    return gpu_leave(&visit, error);
}

void gpu_release_bound(struct bound *bound) {
    dotrt_error_free(destroy(gpu_of(bound->prepared), (struct gpu_bound *)bound));
    free(bound);
}
