/* Finds or compiles an executable's kernels. Each kernel is looked up in the saved plan and then in
 * the cache on disk, and the kernels that a plan still lacks are compiled in a module for each
 * thread. Both places hold two kinds of record: a module's record is its cubin or PTX, and a
 * kernel's record is its number in a module, followed by that module's key. */
#include "runtime/cuda/driver/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/workers.h"

enum {
    MAX_COMPILERS = 16 /* threads, each of which takes NVRTC's memory and parses the headers anew */
};

dotrt_error *gpu_open_kernel_cache(dotrt_device *device, struct kernel_cache **cache) {
    struct gpu_kernel_cache *made = malloc(sizeof *made);
    REQUIRE_MEMORY(made);

    *made = (struct gpu_kernel_cache){
        .base.device = device,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .toolchain = compiler_input_digest(gpu_of(device)->compiler_options.architecture),
        .pending.arena = &made->pending_arena};

    *cache = &made->base;
    return NULL;
}

static dotrt_error *unload_modules(const struct gpu_kernel_cache *cache) {
    struct gpu *gpu = gpu_of(cache->base.device);
    struct context_guard guard;
    TRY(gpu_enter(gpu, &guard));

    dotrt_error *error = NULL;
    for (int i = 0; i < cache->modules.count; i++) {
        if (cache->modules.items[i])
            error = error_first(error, DRIVER(gpu, cuModuleUnload, cache->modules.items[i]));
    }
    return gpu_leave(&guard, error);
}

void gpu_close_kernel_cache(struct kernel_cache *base) {
    struct gpu_kernel_cache *cache = (struct gpu_kernel_cache *)base;
    dotrt_error_free(unload_modules(cache));

    arena_release(&cache->pending_arena);
    arena_release(&cache->arena);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* ---- Records --------------------------------------------------------------------------------- */

static const char *kernel_key(struct gpu_kernel_cache *cache, const char *text) {
    struct digest digest = cache->toolchain;
    digest_string(&digest, text);
    return arena_printf(&cache->pending_arena, "kernel %s", digest_text(digest).string);
}

/* The key on disk also has NVRTC's build, since another release may generate other code. A saved
 * plan's key does not, since a saved plan must work without NVRTC. */
static const char *key_on_disk(struct gpu_kernel_cache *cache, const char *key) {
    const struct gpu *gpu = gpu_of(cache->base.device);
    return arena_printf(&cache->pending_arena, "%s by NVRTC %s%s", key, gpu->compiler_build.string,
                        gpu->compiler_options.wants_ptx ? " as PTX" : "");
}

static const struct record *find_record(struct gpu_kernel_cache *cache, const char *key) {
    const struct record *saved = records_find(cache->base.saved, key);
    return saved ? saved
                 : cache_read(&cache->base.device->tuning->cache, &cache->pending_arena,
                              key_on_disk(cache, key));
}

static void write_to_disk(struct gpu_kernel_cache *cache, const char *key) {
    struct record record = *records_find(&cache->used, key);
    record.key = key_on_disk(cache, key);
    cache_write(&cache->base.device->tuning->cache, &cache->pending_arena, record);
}

static dotrt_error *copy_records(const struct records *from, struct arena *arena,
                                 struct records *to) {
    GUARD_ALLOCATIONS();
    for (int i = 0; i < from->list.count; i++)
        records_put(arena, to, from->list.items[i].key, from->list.items[i].bytes,
                    from->list.items[i].size);
    return NULL;
}

dotrt_error *gpu_save_kernel_cache(struct kernel_cache *base, struct arena *arena,
                                   struct records *records) {
    struct gpu_kernel_cache *cache = (struct gpu_kernel_cache *)base;

    pthread_mutex_lock(&cache->lock);
    dotrt_error *error = copy_records(&cache->used, arena, records);
    pthread_mutex_unlock(&cache->lock);
    return error;
}

/* ---- Loading --------------------------------------------------------------------------------- */

/* An offline device keeps only the records, and its modules and functions are NULL. */
static dotrt_error *load_module(struct gpu_kernel_cache *cache, const char *key,
                                const struct record *image) {
    APPEND(&cache->arena, &cache->modules, NULL);
    int number = cache->modules.count - 1;
    if (!cache->base.device->is_offline)
        TRY(DRIVER(gpu_of(cache->base.device), cuModuleLoadData, &cache->modules.items[number],
                   image->bytes));

    records_put(&cache->arena, &cache->used, key, image->bytes, image->size);
    table_set(&cache->arena, &cache->module_keys, records_find(&cache->used, key)->key, number);
    return NULL;
}

/* The module must already be loaded. */
static dotrt_error *load_kernel(struct gpu_kernel_cache *cache, const char *text,
                                const char *module, long number) {
    CUfunction function = NULL;
    if (!cache->base.device->is_offline)
        TRY(DRIVER(gpu_of(cache->base.device), cuModuleGetFunction, &function,
                   cache->modules.items[table_find(&cache->module_keys, module)],
                   arena_printf(&cache->pending_arena, "kernel_%ld", number)));

    records_put_string(&cache->arena, &cache->used, kernel_key(cache, text),
                       arena_printf(&cache->pending_arena, "%ld %s", number, module));
    APPEND(&cache->arena, &cache->functions, function);
    table_set(&cache->arena, &cache->kernels, arena_string(&cache->arena, text, strlen(text)),
              cache->functions.count - 1);
    return NULL;
}

/* Loads a kernel from the saved plan or the disk. Errors are dropped, since the caller then
 * compiles the kernel. */
static void load_recorded(struct gpu_kernel_cache *cache, const char *text) {
    const struct record *kernel = find_record(cache, kernel_key(cache, text));
    char *module = NULL;
    long number = kernel ? strtol(kernel->bytes, &module, 10) : 0;
    if (!kernel || *module++ != ' ')
        return;

    if (table_find(&cache->module_keys, module) < 0) {
        const struct record *image = find_record(cache, module);
        dotrt_error_free(image ? load_module(cache, module, image) : NULL);
    }
    if (table_find(&cache->module_keys, module) >= 0)
        dotrt_error_free(load_kernel(cache, text, module, number));
}

/* ---- Compiling ------------------------------------------------------------------------------- */

/* One thread's part of the pending kernels. */
struct compilation {
    const struct gpu *gpu;
    const char *source;
    struct arena arena;
    struct record image;
    dotrt_error *error;
};

static void compile_part(void *context, size_t index) {
    struct compilation *own = (struct compilation *)context + index;
    own->error = compile_kernels(&own->gpu->compiler, &own->arena, own->source,
                                 own->gpu->compiler_options, &own->image);
}

static dotrt_error *load_part(struct gpu_kernel_cache *cache, const struct record *image, int part,
                              int parts) {
    GUARD_ALLOCATIONS();
    const char *module = arena_printf(&cache->pending_arena, "module %s",
                                      digest_of(image->bytes, image->size).string);
    TRY(load_module(cache, module, image));
    write_to_disk(cache, module);

    for (int i = part; i < cache->pending.texts.count; i += parts) {
        TRY(load_kernel(cache, cache->pending.texts.items[i], module, i));
        write_to_disk(cache, kernel_key(cache, cache->pending.texts.items[i]));
    }
    return NULL;
}

static dotrt_error *compile_in_parts(struct gpu_kernel_cache *cache, struct workers *workers) {
    GUARD_ALLOCATIONS();
    int parts = workers_count(workers);
    struct compilation *all = NEW_ARRAY(&cache->pending_arena, struct compilation, parts);
    dotrt_error *error = NULL;

    for (int i = 0; i < parts; i++)
        all[i] = (struct compilation){gpu_of(cache->base.device),
                                      kernel_module_source(&cache->pending, i, parts)};
    workers_run(workers, compile_part, all, parts);

    for (int i = 0; i < parts; i++) {
        error = error_first(error, all[i].error);
        error = error ? error : load_part(cache, &all[i].image, i, parts);
        arena_release(&all[i].arena);
    }
    return error;
}

static dotrt_error *compile_pending(struct gpu_kernel_cache *cache) {
    const struct gpu *gpu = gpu_of(cache->base.device);
    int count = cache->pending.texts.count;
    struct workers *workers;

    /* Loading NVRTC again gives the error that says why it is missing. */
    if (!gpu->compiler_build.string[0])
        return error_first(
            load_compiler(gpu_library_search(gpu), &(struct compiler_library){0}),
            error_new(DOTRT_UNAVAILABLE, "NVRTC was missing when the device was opened"));

    /* The threads of a caller's pool may have too little stack for NVRTC. */
    int most = gpu->base.options.run_tasks ? 1 : (int)min64(count, MAX_COMPILERS);
    TRY(workers_create(&gpu->base.options, most, &workers));

    dotrt_error *error = compile_in_parts(cache, workers);
    workers_release(workers);
    TRY(error);

    device_log(&gpu->base, DOTRT_LOG_INFO, "compiled %d kernel%s", count, count == 1 ? "" : "s");
    return NULL;
}

/* Returns true if the kernel is loaded, and then fills in `step` unless that is NULL. */
static bool find_function(const struct gpu_kernel_cache *cache, const struct written_kernel *kernel,
                          struct ready_step *step) {
    int found = table_find(&cache->kernels, kernel->text);

    if (found >= 0 && step) {
        step->function = cache->functions.items[found];
        step->launch = kernel->launch;
    }
    return found >= 0;
}

/* A kernel must opt in to more than 48 KiB of dynamic shared memory. Steps that share a function
 * set the same value. */
static dotrt_error *allow_shared_memory(const struct gpu_kernel_cache *cache,
                                        const struct ready_step *step) {
    if (!step->function || step->launch.shared_bytes == 0)
        return NULL;

    if (step->launch.carveout > 0)
        TRY(DRIVER(gpu_of(cache->base.device), cuFuncSetAttribute, step->function,
                   CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, step->launch.carveout));
    return DRIVER(gpu_of(cache->base.device), cuFuncSetAttribute, step->function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)step->launch.shared_bytes);
}

static dotrt_error *load_guarded(struct gpu_kernel_cache *cache,
                                 const struct written_kernel *kernels, int count,
                                 struct ready_step *steps) {
    GUARD_ALLOCATIONS();

    bool is_complete = true;

    for (int i = 0; i < count; i++) {
        if (!kernels[i].text || find_function(cache, &kernels[i], steps ? &steps[i] : NULL))
            continue;

        is_complete = false;
        if (table_find(&cache->pending.known, kernels[i].text) < 0)
            load_recorded(cache, kernels[i].text);
        if (!find_function(cache, &kernels[i], NULL))
            kernel_module_add(&cache->pending, &kernels[i]);
    }
    if (steps && cache->pending.texts.count > 0)
        TRY(compile_pending(cache));

    for (int i = 0; steps && !is_complete && i < count; i++) {
        if (kernels[i].text)
            find_function(cache, &kernels[i], &steps[i]);
    }
    for (int i = 0; steps && i < count; i++)
        TRY(allow_shared_memory(cache, &steps[i]));
    return NULL;
}

dotrt_error *kernel_cache_load(struct gpu_kernel_cache *cache, const struct written_kernel *kernels,
                               int count, struct ready_step *steps) {
    pthread_mutex_lock(&cache->lock);
    dotrt_error *error = load_guarded(cache, kernels, count, steps);

    if (steps || error) {
        arena_release(&cache->pending_arena);
        cache->pending = (struct kernel_module){.arena = &cache->pending_arena};
    }

    pthread_mutex_unlock(&cache->lock);
    return error;
}
