/* An executable's kernels. Each is compiled once, and those that one plan lacks are one module. */
#include "runtime/cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

dotrt_error *gpu_open_store(dotrt_device *device, struct store **store) {
    struct gpu_store *made = malloc(sizeof *made);
    if (!made)
        return error_out_of_memory();

    *made = (struct gpu_store){.base.device = device,
                               .rehearsals.arena = &made->rehearsal_arena,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .pending.arena = &made->pending_arena};
    *store = &made->base;
    return NULL;
}

static dotrt_error *unload_modules(const struct gpu_store *store) {
    struct gpu *gpu = gpu_of(store->base.device);
    struct visit visit;
    TRY(gpu_enter(gpu, &visit));

    dotrt_error *error = NULL;
    for (int i = 0; i < store->modules.count; i++) {
        if (store->modules.items[i])
            error = error_first(error, DRIVER(gpu, cuModuleUnload, store->modules.items[i]));
    }
    return gpu_leave(&visit, error);
}

void gpu_close_store(struct store *base) {
    struct gpu_store *store = (struct gpu_store *)base;
    dotrt_error_free(unload_modules(store));

    arena_release(&store->rehearsal_arena);
    arena_release(&store->pending_arena);
    arena_release(&store->arena);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static dotrt_error *load_module(struct gpu_store *store, CUmodule *module) {
    const struct gpu *gpu = gpu_of(store->base.device);
    struct compiler_options options = {gpu->base.target.architecture,
                                       !(gpu->base.options.flags & DOTRT_NO_COMPILER_CACHE)};
    void *cubin;
    TRY(compile_kernels(&gpu->compiler, kernel_module_source(&store->pending), options, &cubin));

    dotrt_error *error = DRIVER(gpu, cuModuleLoadData, module, cubin);
    free(cubin);
    return error;
}

static dotrt_error *compile_pending(struct gpu_store *store) {
    const struct gpu *gpu = gpu_of(store->base.device);
    int count = store->pending.texts.count;

    APPEND(&store->arena, &store->modules, NULL);
    CUmodule *module = &store->modules.items[store->modules.count - 1];
    TRY(load_module(store, module));

    for (int i = 0; i < count; i++) {
        const char *text = store->pending.texts.items[i];
        CUfunction function;
        char name[32];

        snprintf(name, sizeof name, "kernel_%d", i);
        TRY(DRIVER(gpu, cuModuleGetFunction, &function, *module, name));

        APPEND(&store->arena, &store->functions, function);
        table_set(&store->arena, &store->kernels, arena_string(&store->arena, text, strlen(text)),
                  store->functions.count - 1);
    }

    device_log(&gpu->base, DOTRT_LOG_INFO, "compiled %d kernel%s", count, count == 1 ? "" : "s");
    return NULL;
}

/* `step` is optional. */
static bool find_function(const struct gpu_store *store, const struct written_kernel *kernel,
                          struct ready_step *step) {
    int found = table_find(&store->kernels, kernel->text);

    if (found >= 0 && step) {
        step->function = store->functions.items[found];
        step->launch = kernel->launch;
    }
    return found >= 0;
}

static dotrt_error *load_guarded(struct gpu_store *store, const struct written_kernel *kernels,
                                 int count, struct ready_step *steps) {
    ARENA_GUARD(&store->arena);
    store->pending_arena.guard = store->arena.guard;

    bool is_complete = true;

    for (int i = 0; i < count; i++) {
        if (kernels[i].text && !find_function(store, &kernels[i], steps ? &steps[i] : NULL)) {
            kernel_module_add(&store->pending, &kernels[i]);
            is_complete = false;
        }
    }
    if (steps && store->pending.texts.count > 0)
        TRY(compile_pending(store));

    for (int i = 0; steps && !is_complete && i < count; i++) {
        if (kernels[i].text)
            find_function(store, &kernels[i], &steps[i]);
    }
    return NULL;
}

dotrt_error *store_load_kernels(struct gpu_store *store, const struct written_kernel *kernels,
                                int count, struct ready_step *steps) {
    pthread_mutex_lock(&store->lock);
    dotrt_error *error = load_guarded(store, kernels, count, steps);

    if (steps || error) {
        arena_release(&store->pending_arena);
        store->pending = (struct kernel_module){.arena = &store->pending_arena};
    }

    pthread_mutex_unlock(&store->lock);
    return error;
}
