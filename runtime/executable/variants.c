/* The LRU cache of an executable's variants: one for each recent set of sizes, and for buffers that
 * are less aligned than the plan assumes. A variant is built outside the lock, so building never
 * delays a thread that uses a cached variant. */
#include "runtime/executable/variants.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/numbers.h"
#include "runtime/executable/warmup.h"

static int dimension_count(const dotrt_executable *executable) {
    return executable->plan->program->dimensions.count;
}

static int parameter_count(const dotrt_executable *executable) {
    return executable->plan->program->ports[DOTRT_PARAMETERS].count;
}

static size_t key_length(const dotrt_executable *executable) {
    return (size_t)dimension_count(executable) + parameter_count(executable) +
           executable->plan->program->ports[DOTRT_RESULTS].count;
}

/* Returns the key for aligned buffers, which the caller frees, or NULL if memory ran out. */
static int64_t *new_key(const dotrt_executable *executable, const int64_t *sizes) {
    int64_t *key = malloc(key_length(executable) * sizeof *key);
    for (size_t i = 0; key && i < key_length(executable); i++)
        key[i] = i < (size_t)dimension_count(executable) ? sizes[i] : PORT_ALIGNMENT;
    return key;
}

void variant_release(struct variant *variant) {
    if (!variant || !references_drop(&variant->references))
        return;

    if (variant->prepared)
        variant->prepared->device->backend->release_prepared(variant->prepared);

    dotrt_plan_release(variant->plan);
    free(variant->constants);
    free(variant->key);
    free(variant);
}

static struct variant *variant_retain(struct variant *variant) {
    references_add(&variant->references);
    return variant;
}

/* ---- Preparing ------------------------------------------------------------------------------- */

static void list_alignments(const dotrt_executable *executable, const struct variant *variant,
                            int *alignments) {
    const int64_t *of_ports = variant->key + dimension_count(executable);

    for (int i = 0; i < variant->plan->buffers.count; i++) {
        const struct buffer *host =
            plan_buffer(variant->plan, plan_buffer(variant->plan, i)->storage);

        if (host->kind == BUFFER_PARAMETER)
            alignments[i] = (int)of_ports[host->port];
        else if (host->kind == BUFFER_RESULT)
            alignments[i] = (int)of_ports[parameter_count(executable) + host->port];
        else
            alignments[i] = ARENA_ALIGNMENT;
    }
}

enum purpose {
    FOR_RUNNING,
    FOR_WARMUP,
    FOR_TRIAL,
};

/* The libraries get whatever the arena leaves: of the executable's workspace once its size is
 * fixed, and of max_workspace_bytes before that. A tuning trial leads to a new executable, so it
 * may use the whole limit, unless it has dynamic shapes: the new workspace size would then come
 * from warm-up, and not grow for the trial. */
static size_t library_workspace_limit(const dotrt_executable *executable, const dotrt_plan *plan,
                                      enum purpose purpose) {
    size_t whole = plan->options.max_workspace_bytes ? plan->options.max_workspace_bytes : SIZE_MAX;
    if (executable->usual && (purpose != FOR_TRIAL || plan->is_dynamic))
        whole = executable->workspace_bytes;

    size_t arena = (size_t)plan->arena_bytes;
    return whole > arena ? (whole - arena) / ARENA_ALIGNMENT * ARENA_ALIGNMENT : 0;
}

static dotrt_error *prepare(dotrt_executable *executable, struct variant *variant,
                            enum purpose purpose) {
    const dotrt_plan *plan = variant->plan;
    variant->constants = calloc(plan->buffers.count, sizeof *variant->constants);
    int *alignments = calloc(plan->buffers.count, sizeof *alignments);

    dotrt_error *error =
        variant->key && variant->constants && alignments
            ? constants_place(&executable->constants, executable->device, plan, variant->constants)
            : error_out_of_memory();

    if (!error) {
        struct conditions conditions = {plan, alignments,
                                        library_workspace_limit(executable, plan, purpose),
                                        variant->is_warmup};
        list_alignments(executable, variant, alignments);
        error = executable->device->backend->prepare(executable->kernel_cache, &conditions,
                                                     &variant->prepared);
    }
    free(alignments);
    TRY(error);

    variant->workspace_bytes = (size_t)plan->arena_bytes;
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        size_t *bytes = &variant->prepared->workspace_bytes[branch];
        *bytes = (size_t)round_up((int64_t)*bytes, ARENA_ALIGNMENT);
        variant->workspace_bytes += *bytes;
    }

    if (purpose == FOR_TRIAL && plan->is_dynamic &&
        variant->workspace_bytes > executable->workspace_bytes)
        return error_new(DOTRT_OUT_OF_MEMORY, "it needs more workspace than the other sizes do");
    return NULL;
}

/* Takes over the reference to `plan`, and `key`, which is NULL if its allocation failed. */
static dotrt_error *make_variant(dotrt_executable *executable, dotrt_plan *plan, int64_t *key,
                                 enum purpose purpose, struct variant **made) {
    struct variant *variant = calloc(1, sizeof *variant);
    if (!variant) {
        dotrt_plan_release(plan);
        free(key);
        return error_out_of_memory();
    }

    variant->plan = plan;
    variant->key = key;
    variant->is_warmup = purpose == FOR_WARMUP;

    dotrt_error *error = prepare(executable, variant, purpose);
    if (error)
        variant_release(variant);
    else
        *made = variant;
    return error;
}

dotrt_error *variant_for_trial(dotrt_executable *executable, dotrt_plan *plan,
                               const struct variant *like, struct variant **variant) {
    int64_t *key = new_key(executable, like->key);
    if (key)
        memcpy(key, like->key, key_length(executable) * sizeof *key);
    return make_variant(executable, plan, key, FOR_TRIAL, variant);
}

/* ---- The cache ------------------------------------------------------------------------------- */

/* Frees the key if the variant is found. Otherwise the caller needs the key for a new variant. */
static struct variant *cache_find(dotrt_executable *executable, int64_t *key) {
    struct variant *found = NULL;
    lock_acquire(&executable->lock);

    for (size_t i = 0; !found && i < executable->variant_count; i++) {
        struct variant *next = executable->variants[i];
        if (!next->is_warmup && memcmp(next->key, key, key_length(executable) * sizeof *key) == 0) {
            found = variant_retain(next);
            found->last_use = ++executable->uses;
        }
    }

    lock_release(&executable->lock);

    if (found)
        free(key);
    return found;
}

static void cache_insert(dotrt_executable *executable, struct variant *variant) {
    struct variant **variants = executable->variants, *evicted = NULL;
    lock_acquire(&executable->lock);

    size_t place = executable->variant_count;
    if (place == executable->variant_limit) {
        place = 0;
        for (size_t i = 1; i < executable->variant_count; i++) {
            if (variants[i]->last_use < variants[place]->last_use)
                place = i;
        }
        evicted = variants[place];
    } else {
        executable->variant_count++;
    }

    variants[place] = variant_retain(variant);
    variant->last_use = ++executable->uses;

    lock_release(&executable->lock);
    variant_release(evicted);
}

/* Warm-up variants stay in the cache only to hold host memory whose pages are already mapped.
 * Freeing some just before a new size is planned lets malloc reuse those pages, so the first new
 * sizes take no page faults. A new size needs about two variants' worth: for its plan, and for the
 * planner. */
static void recycle_warmup_memory(dotrt_executable *executable) {
    struct variant **variants = executable->variants, *evicted[2] = {0};

    lock_acquire(&executable->lock);
    for (int i = (int)executable->variant_count - 1, found = 0; i >= 0 && found < 2; i--) {
        if (variants[i]->is_warmup) {
            evicted[found++] = variants[i];
            variants[i] = variants[--executable->variant_count];
        }
    }
    lock_release(&executable->lock);

    variant_release(evicted[0]);
    variant_release(evicted[1]);
}

/* ---- The first variant, and the size of the workspace ---------------------------------------- */

struct needs {
    dotrt_executable *executable;
    size_t arena_bytes, library_bytes; /* the most of each so far */
};

static void note_needs(struct needs *needs, const struct variant *variant) {
    size_t arena = (size_t)variant->plan->arena_bytes, library = variant->workspace_bytes - arena;

    needs->arena_bytes = arena > needs->arena_bytes ? arena : needs->arena_bytes;
    needs->library_bytes = library > needs->library_bytes ? library : needs->library_bytes;
}

/* A program may be invalid at some sizes. Warm-up skips such sizes, and a binding that uses them is
 * refused later. */
static dotrt_error *warm_up(void *context, const int64_t *sizes) {
    struct needs *needs = context;
    dotrt_executable *executable = needs->executable;
    struct variant *variant = NULL;
    dotrt_plan *plan;

    dotrt_error *error = plan_resize(executable->plan, sizes, false, &plan);
    if (error && dotrt_error_code(error) != DOTRT_OUT_OF_MEMORY) {
        dotrt_error_free(error);
        return NULL;
    }

    TRY(error);
    TRY(make_variant(executable, plan, new_key(executable, sizes), FOR_WARMUP, &variant));
    note_needs(needs, variant);

    /* The variant is kept for recycle_warmup_memory. */
    cache_insert(executable, variant);
    variant_release(variant);
    return NULL;
}

/* A size between two buckets may pack its arena a little worse than either bucket does. */
int64_t arena_with_headroom(int64_t warmup_bytes) {
    return warmup_bytes + round_up(warmup_bytes / 8, ARENA_ALIGNMENT);
}

/* A plan with neither branches nor tuning results cannot be made smaller, so it counts as
 * fitting. */
bool plan_fits_arena(const dotrt_plan *plan, int64_t arena_bytes) {
    return (plan->branch_count == 1 && !plan->tuning) || plan->arena_bytes <= arena_bytes;
}

dotrt_error *variants_begin(dotrt_executable *executable) {
    dotrt_plan *plan = executable->plan;
    struct needs needs = {.executable = executable};
    int64_t bounds[MAX_DIMENSIONS] = {0};

    for (int i = 0; i < dimension_count(executable); i++)
        bounds[i] = plan->program->dimensions.items[i].value;

    if (plan->is_dynamic) {
        TRY(constants_place(&executable->constants, executable->device, plan, NULL));
        TRY(for_each_warmup_size(plan->program, warm_up, &needs));
    }

    references_add(&plan->references);
    TRY(make_variant(executable, plan, new_key(executable, bounds), FOR_RUNNING,
                     &executable->usual));
    note_needs(&needs, executable->usual);

    executable->arena_bytes = plan->is_dynamic
                                  ? (size_t)arena_with_headroom((int64_t)needs.arena_bytes)
                                  : needs.arena_bytes;
    executable->workspace_bytes = executable->arena_bytes + needs.library_bytes;

    size_t limit = plan->options.max_workspace_bytes;
    if (limit > 0 && executable->workspace_bytes > limit)
        executable->workspace_bytes = limit;
    return NULL;
}

/* ---- Other variants -------------------------------------------------------------------------- */

/* Concurrent branches keep more intermediates alive at once. So a plan that does not fit is made
 * again without branches and tuning results, before a larger workspace is demanded. */
static dotrt_error *plan_within_workspace(const dotrt_executable *executable, const int64_t *sizes,
                                          dotrt_plan **plan) {
    TRY(plan_resize(executable->plan, sizes, false, plan));
    if (plan_fits_arena(*plan, (int64_t)executable->arena_bytes) ||
        ((*plan)->tuning && (size_t)(*plan)->least_bytes <= executable->workspace_bytes))
        return NULL;

    dotrt_plan_release(*plan);
    return plan_resize(executable->plan, sizes, true, plan);
}

dotrt_error *variant_for_sizes(dotrt_executable *executable, const int64_t *sizes,
                               struct variant **variant) {
    if (memcmp(sizes, executable->usual->key, dimension_count(executable) * sizeof *sizes) == 0) {
        *variant = variant_retain(executable->usual);
        return NULL;
    }

    int64_t *key = new_key(executable, sizes);
    if (!key)
        return error_out_of_memory();

    *variant = cache_find(executable, key);
    if (*variant)
        return NULL;

    recycle_warmup_memory(executable);

    dotrt_plan *plan;
    dotrt_error *error = plan_within_workspace(executable, sizes, &plan);
    if (error) {
        free(key);
        return error;
    }

    TRY(make_variant(executable, plan, key, FOR_RUNNING, variant));
    cache_insert(executable, *variant);

    device_log(executable->device, DOTRT_LOG_INFO, "planned '%s' for %s", plan->program->name,
               sizes_text(executable->plan->program, sizes).string);
    return NULL;
}

static int64_t port_alignment(const dotrt_binding *binding, size_t port) {
    const dotrt_buffer *buffer = port < binding->parameter_count
                                     ? &binding->parameters[port]
                                     : &binding->results[port - binding->parameter_count];
    return common_alignment(PORT_ALIGNMENT, (int64_t)(uintptr_t)buffer->address);
}

dotrt_error *variant_for_buffers(dotrt_executable *executable, struct variant *aligned,
                                 const dotrt_binding *binding, struct variant **variant) {
    size_t count = binding->parameter_count + binding->result_count, first = 0;
    while (first < count && port_alignment(binding, first) == PORT_ALIGNMENT)
        first++;

    if (first == count) {
        *variant = variant_retain(aligned);
        return NULL;
    }

    int64_t *key = new_key(executable, aligned->key);
    if (!key)
        return error_out_of_memory();
    for (size_t port = first; port < count; port++)
        key[dimension_count(executable) + port] = port_alignment(binding, port);

    *variant = cache_find(executable, key);
    if (*variant)
        return NULL;

    references_add(&aligned->plan->references);
    TRY(make_variant(executable, aligned->plan, key, FOR_RUNNING, variant));
    cache_insert(executable, *variant);

    device_log(executable->device, DOTRT_LOG_WARNING,
               "'%s' takes a slower variant, since a buffer is not aligned to %d bytes",
               aligned->plan->program->name, PORT_ALIGNMENT);
    return NULL;
}
