/* Enqueueing steps. */
#include "runtime/cuda/gpu.h"

static dotrt_error *launch_kernel(const struct execution *execution, const struct step *step,
                                  const struct ready_step *ready, CUstream stream) {
    const struct kernel_launch *launch = &ready->launch;
    const struct addresses *addresses = execution->addresses;
    void *pointers[MAX_ARGUMENTS], *arguments[MAX_ARGUMENTS];
    int64_t numbers[MAX_NEST_NUMBERS];

    for (int i = 0; i < launch->argument_count; i++) {
        arguments[i] = &pointers[i];

        if (launch->arguments[i] == NEST_ARGUMENT) {
            kernel_list_numbers(&step->thunk->nest, launch, numbers);
            arguments[i] = numbers;
        } else if (launch->arguments[i] == WORKSPACE_ARGUMENT) {
            pointers[i] = addresses->workspaces[step->branch];
        } else {
            const struct access *access = thunk_access(step->thunk, launch->arguments[i]);
            pointers[i] = addresses->buffers[access->buffer] + kernel_pointer_offset(access);
        }
    }

    return DRIVER(gpu_of(execution->prepared->device), cuLaunchKernel, ready->function,
                  launch->blocks, 1, 1, launch->threads, 1, 1, 0, stream, arguments, NULL);
}

dotrt_error *enqueue_step(const struct execution *execution, int index, CUstream stream) {
    const struct gpu_prepared *prepared = (const struct gpu_prepared *)execution->prepared;
    const struct step *step = &prepared->base.plan->steps.items[index];
    const struct ready_step *ready = &prepared->steps[index];

    dotrt_error *error =
        ready->matmul ? matmul_enqueue(execution, step, ready->matmul, stream) : NULL;
    if (!error && ready->function)
        error = launch_kernel(execution, step, ready, stream);
    if (!error && step->thunk->kind == THUNK_SOLVE)
        error = trsm_enqueue(execution, step, stream);
    if (!error && step->thunk->kind == THUNK_CUSTOM)
        error = run_custom_call(execution, step->thunk, stream);

    return error ? error_wrap(error, "instruction '%s'", step->thunk->source) : NULL;
}

dotrt_error *gpu_enqueue(const struct execution *execution, int first, int end, void *stream) {
    struct visit visit;
    TRY(gpu_enter_stream(gpu_of(execution->prepared->device), stream, &visit));

    dotrt_error *error = NULL;
    for (int index = first; !error && index < end; index++)
        error = enqueue_step(execution, index, visit.stream);
    return gpu_leave(&visit, error);
}
