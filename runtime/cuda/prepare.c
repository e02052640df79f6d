/* Preparing: an algorithm for each library call, and one module with all of the kernels. */
#include "runtime/cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>

struct preparation {
    const struct gpu *gpu;
    const struct conditions *conditions;
    struct gpu_prepared *prepared;
    struct arena scratch;
    struct kernel_module module;
    struct matmul_cache matmuls;
};

static dotrt_error *prepare_step(struct preparation *preparation, int index) {
    const struct step *step = &preparation->conditions->plan->steps.items[index];
    const struct cuda_solver *solver = cuda_solver_of(step->thunk);
    struct gpu_prepared *prepared = preparation->prepared;
    struct ready_step *ready = &prepared->steps[index];
    size_t workspace_bytes = 0;

    if (solver->library == LIBRARY_MATMUL) {
        TRY(matmul_prepare(preparation->gpu, &preparation->matmuls, preparation->conditions, step,
                           &ready->matmul));
        ready->has_kernel = !ready->matmul;
        workspace_bytes = ready->matmul ? ready->matmul->workspace_bytes : 0;
    } else if (solver->library == LIBRARY_TRSM) {
        prepared->has_solves = true;
        ready->has_kernel = trsm_is_batched(step->thunk);
        workspace_bytes = trsm_workspace_bytes(step->thunk);
    } else {
        ready->has_kernel = true;
    }

    if (ready->has_kernel)
        ready->launch = kernel_module_add(&preparation->module, preparation->conditions,
                                          step->thunk, solver->write_kernel);
    if (workspace_bytes > prepared->base.workspace_bytes[step->branch])
        prepared->base.workspace_bytes[step->branch] = workspace_bytes;
    return NULL;
}

static dotrt_error *load_kernels(struct preparation *preparation) {
    const struct gpu *gpu = preparation->gpu;
    struct gpu_prepared *prepared = preparation->prepared;
    int count = preparation->module.count;
    void *cubin;

    prepared->functions = NEW_ARRAY(&prepared->arena, CUfunction, count);
    TRY(compile_kernels(&gpu->compiler, kernel_module_source(&preparation->module),
                        gpu->base.target.architecture, &cubin));

    dotrt_error *error = DRIVER(gpu, cuModuleLoadData, &prepared->module, cubin);
    free(cubin);

    for (int i = 0; !error && i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "kernel_%d", i);
        error = DRIVER(gpu, cuModuleGetFunction, &prepared->functions[i], prepared->module, name);
    }
    return error;
}

static dotrt_error *prepare_all(struct preparation *preparation) {
    const dotrt_plan *plan = preparation->conditions->plan;
    struct gpu_prepared *prepared = preparation->prepared;

    ARENA_GUARD(&preparation->scratch);
    prepared->arena.guard = preparation->scratch.guard;
    prepared->steps = NEW_ARRAY(&prepared->arena, struct ready_step, plan->steps.count);

    for (int index = 0; index < plan->steps.count; index++)
        TRY_IN(prepare_step(preparation, index), "instruction '%s'",
               plan->steps.items[index].thunk->source);
    return preparation->module.count > 0 ? load_kernels(preparation) : NULL;
}

dotrt_error *gpu_prepare(dotrt_device *device, const struct conditions *conditions,
                         struct prepared **result) {
    const struct gpu *gpu = (struct gpu *)device;
    struct gpu_prepared *prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        return error_out_of_memory();

    prepared->base = (struct prepared){.device = device, .plan = conditions->plan};
    struct preparation preparation = {gpu, conditions, prepared,
                                      .module.arena = &preparation.scratch,
                                      .matmuls.arena = &prepared->arena};

    struct visit visit;
    dotrt_error *error = gpu_enter(gpu, &visit);
    if (!error)
        error = gpu_leave(&visit, prepare_all(&preparation));
    arena_release(&preparation.scratch);

    if (error)
        gpu_release_prepared(&prepared->base);
    else
        *result = &prepared->base;
    return error;
}

static dotrt_error *unload(const struct gpu *gpu, CUmodule module) {
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));
    return gpu_leave(&visit, DRIVER(gpu, cuModuleUnload, module));
}

void gpu_release_prepared(struct prepared *base) {
    struct gpu_prepared *prepared = (struct gpu_prepared *)base;
    if (prepared->module)
        dotrt_error_free(unload(gpu_of(base), prepared->module));

    arena_release(&prepared->arena);
    free(prepared);
}
