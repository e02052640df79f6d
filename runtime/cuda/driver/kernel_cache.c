/* An executable's kernels. Each is looked for in the saved plan and in the cache on disk, and those
 * that one plan still lacks are compiled as one module. A kernel's record names a module's record,
 * and the kernel's number in that. */
#include "runtime/cuda/driver/gpu.h"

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

    digest_number(&made->toolchain, device->target.architecture);
    for (int i = 0; i < kernel_header_count; i++)
        digest_string(&made->toolchain, kernel_header_texts[i]);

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

/* ---- Records --------------------------------------------------------------------------------- */

static const char *kernel_key(struct gpu_store *store, const char *text) {
    struct digest digest = store->toolchain;
    digest_string(&digest, text);
    return arena_printf(&store->pending_arena, "kernel %s", digest_text(digest).string);
}

/* A newer compiler makes the cache stale, but not a saved plan, which has to work without any. */
static const char *key_on_disk(struct gpu_store *store, const char *key) {
    return arena_printf(&store->pending_arena, "%s by NVRTC %d", key,
                        gpu_of(store->base.device)->compiler_version);
}

static const struct record *find_record(struct gpu_store *store, const char *key) {
    const struct record *saved = records_find(store->base.saved, key);
    return saved ? saved
                 : cache_read(&store->base.device->tuning->cache, &store->pending_arena,
                              key_on_disk(store, key));
}

static void write_to_disk(struct gpu_store *store, const char *key) {
    struct record record = *records_find(&store->used, key);
    record.key = key_on_disk(store, key);
    cache_write(&store->base.device->tuning->cache, &store->pending_arena, record);
}

static dotrt_error *copy_records(const struct records *from, struct arena *arena,
                                 struct records *to) {
    GUARD_ALLOCATIONS();
    for (int i = 0; i < from->list.count; i++)
        records_put(arena, to, from->list.items[i].key, from->list.items[i].bytes,
                    from->list.items[i].size);
    return NULL;
}

dotrt_error *gpu_save_store(struct store *base, struct arena *arena, struct records *records) {
    struct gpu_store *store = (struct gpu_store *)base;

    pthread_mutex_lock(&store->lock);
    dotrt_error *error = copy_records(&store->used, arena, records);
    pthread_mutex_unlock(&store->lock);
    return error;
}

/* ---- Loading --------------------------------------------------------------------------------- */

static dotrt_error *load_module(struct gpu_store *store, const char *key,
                                const struct record *cubin) {
    APPEND(&store->arena, &store->modules, NULL);
    int number = store->modules.count - 1;
    TRY(DRIVER(gpu_of(store->base.device), cuModuleLoadData, &store->modules.items[number],
               cubin->bytes));

    records_put(&store->arena, &store->used, key, cubin->bytes, cubin->size);
    table_set(&store->arena, &store->module_keys, records_find(&store->used, key)->key, number);
    return NULL;
}

/* The module has been loaded. */
static dotrt_error *load_kernel(struct gpu_store *store, const char *text, const char *module,
                                long number) {
    CUfunction function;
    TRY(DRIVER(gpu_of(store->base.device), cuModuleGetFunction, &function,
               store->modules.items[table_find(&store->module_keys, module)],
               arena_printf(&store->pending_arena, "kernel_%ld", number)));

    records_put_string(&store->arena, &store->used, kernel_key(store, text),
                       arena_printf(&store->pending_arena, "%ld %s", number, module));
    APPEND(&store->arena, &store->functions, function);
    table_set(&store->arena, &store->kernels, arena_string(&store->arena, text, strlen(text)),
              store->functions.count - 1);
    return NULL;
}

/* Whatever goes wrong here, the kernel can still be compiled. */
static void load_recorded(struct gpu_store *store, const char *text) {
    const struct record *kernel = find_record(store, kernel_key(store, text));
    char *module = NULL;
    long number = kernel ? strtol(kernel->bytes, &module, 10) : 0;
    if (!kernel || *module++ != ' ')
        return;

    if (table_find(&store->module_keys, module) < 0) {
        const struct record *cubin = find_record(store, module);
        dotrt_error_free(cubin ? load_module(store, module, cubin) : NULL);
    }
    if (table_find(&store->module_keys, module) >= 0)
        dotrt_error_free(load_kernel(store, text, module, number));
}

/* ---- Compiling ------------------------------------------------------------------------------- */

static dotrt_error *compile_pending(struct gpu_store *store) {
    const struct gpu *gpu = gpu_of(store->base.device);
    struct compiler_options options = {gpu->base.target.architecture,
                                       !(gpu->base.options.flags & DOTRT_NO_CACHE)};
    int count = store->pending.texts.count;
    struct record cubin;

    /* Only to learn why it is missing. */
    if (gpu->compiler_version == 0)
        return error_first(
            load_compiler(&(struct compiler_library){0}),
            error_new(DOTRT_UNAVAILABLE, "NVRTC was missing when the device was opened"));

    TRY(compile_kernels(&gpu->compiler, &store->pending_arena,
                        kernel_module_source(&store->pending), options, &cubin));
    const char *module =
        arena_printf(&store->pending_arena, "module %s", digest_of(cubin.bytes, cubin.size).string);

    TRY(load_module(store, module, &cubin));
    write_to_disk(store, module);

    for (int i = 0; i < count; i++) {
        TRY(load_kernel(store, store->pending.texts.items[i], module, i));
        write_to_disk(store, kernel_key(store, store->pending.texts.items[i]));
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

/* Beyond 48 KiB, a kernel has to ask for its shared memory. Equal kernels ask for the same. */
static dotrt_error *allow_shared_memory(const struct gpu_store *store,
                                        const struct ready_step *step) {
    if (!step->function || step->launch.shared_bytes == 0)
        return NULL;

    return DRIVER(gpu_of(store->base.device), cuFuncSetAttribute, step->function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)step->launch.shared_bytes);
}

static dotrt_error *load_guarded(struct gpu_store *store, const struct written_kernel *kernels,
                                 int count, struct ready_step *steps) {
    GUARD_ALLOCATIONS();

    bool is_complete = true;

    for (int i = 0; i < count; i++) {
        if (!kernels[i].text || find_function(store, &kernels[i], steps ? &steps[i] : NULL))
            continue;

        is_complete = false;
        if (table_find(&store->pending.known, kernels[i].text) < 0)
            load_recorded(store, kernels[i].text);
        if (!find_function(store, &kernels[i], NULL))
            kernel_module_add(&store->pending, &kernels[i]);
    }
    if (steps && store->pending.texts.count > 0)
        TRY(compile_pending(store));

    for (int i = 0; steps && !is_complete && i < count; i++) {
        if (kernels[i].text)
            find_function(store, &kernels[i], &steps[i]);
    }
    for (int i = 0; steps && i < count; i++)
        TRY(allow_shared_memory(store, &steps[i]));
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
