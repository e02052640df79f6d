/* The LRU cache of an executable's variants: one for each bucket of sizes, and for buffers that
 * are less aligned than the plan assumes. A variant is built outside the lock, so building never
 * delays a thread that uses a cached variant. */
#include "runtime/executable/variants.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/numbers.h"

/* What a bucket may need whatever its size: the libraries' workspace, and split-K's partial sums.
 */
enum {
    ALLOWANCE_BYTES = 32 << 20
};

static int port_count(const dotrt_plan *plan) {
    return plan->program->ports[DOTRT_PARAMETERS].count + plan->program->ports[DOTRT_RESULTS].count;
}

void variant_release(struct variant *variant) {
    if (!variant || !references_drop(&variant->references))
        return;

    if (variant->prepared)
        variant->prepared->device->backend->release_prepared(variant->prepared);

    dotrt_plan_release(variant->plan);
    free(variant->constants);
    free(variant->alignments);
    free(variant);
}

static struct variant *variant_retain(struct variant *variant) {
    references_add(&variant->references);
    return variant;
}

/* ---- Preparing ------------------------------------------------------------------------------- */

/* A window comes after the buffer that it is a part of. */
static void list_alignments(const struct variant *variant, int *alignments) {
    for (int i = 0; i < variant->plan->buffers.count; i++) {
        int storage = plan_buffer(variant->plan, i)->storage;
        const struct buffer *own = plan_buffer(variant->plan, storage);

        if (own->kind == BUFFER_PARAMETER || own->kind == BUFFER_RESULT)
            alignments[i] = variant->alignments ? variant->alignments[storage] : PORT_ALIGNMENT;
        else if (own->kind == BUFFER_WINDOW)
            alignments[i] = (int)sym_alignment(sym_alignment(alignments[own->whole], own->start, 1),
                                               own->step, 1);
        else
            alignments[i] = ARENA_ALIGNMENT;
    }
}

enum purpose {
    FOR_RUNNING,
    FOR_QUEUEING,
    FOR_TRIAL,
};

/* The libraries get whatever the arena leaves: of the executable's workspace once its size is
 * fixed, and of max_workspace_bytes before that. A tuning trial leads to a new executable, so it
 * may use the whole limit, unless it is of one bucket: the workspace does not grow for a bucket.
 * A binding's workspace is verified for aligned buffers, so other buffers get no more than that. */
static size_t library_workspace_limit(const dotrt_executable *executable, const dotrt_plan *plan,
                                      enum purpose purpose, const struct variant *aligned) {
    size_t whole = plan->options.max_workspace_bytes ? plan->options.max_workspace_bytes : SIZE_MAX;
    if (plan_has_buckets(plan) || (executable->usual && purpose != FOR_TRIAL))
        whole = aligned ? aligned->workspace_bytes : executable->workspace_bytes;

    size_t arena = (size_t)plan->arena_bytes;
    return whole > arena ? (whole - arena) / ARENA_ALIGNMENT * ARENA_ALIGNMENT : 0;
}

static dotrt_error *prepare(dotrt_executable *executable, struct variant *variant,
                            enum purpose purpose, const struct variant *aligned) {
    const dotrt_plan *plan = variant->plan;
    variant->constants = calloc(plan->buffers.count, sizeof *variant->constants);
    int *alignments = calloc(plan->buffers.count, sizeof *alignments);

    dotrt_error *error =
        variant->constants && alignments
            ? constants_place(&executable->constants, executable->device, plan, variant->constants)
            : error_out_of_memory();

    if (!error) {
        struct conditions conditions = {plan, alignments,
                                        library_workspace_limit(executable, plan, purpose, aligned),
                                        .only_queues = purpose == FOR_QUEUEING};
        list_alignments(variant, alignments);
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

    if (purpose == FOR_TRIAL && plan_has_buckets(plan) &&
        variant->workspace_bytes > executable->workspace_bytes)
        return error_new(DOTRT_OUT_OF_MEMORY, "it needs more workspace than the other sizes do");
    return NULL;
}

/* Takes over the reference to `plan`, and copies `alignments`. That and `aligned`, the variant
 * of the same plan for aligned buffers, are optional. */
static dotrt_error *make_variant(dotrt_executable *executable, dotrt_plan *plan,
                                 const int *alignments, const struct variant *aligned,
                                 enum purpose purpose, struct variant **made) {
    size_t bytes = port_count(plan) * sizeof *alignments;
    struct variant *variant = calloc(1, sizeof *variant);
    if (!variant) {
        dotrt_plan_release(plan);
        return error_out_of_memory();
    }

    variant->plan = plan;
    if (alignments && (variant->alignments = malloc(bytes)))
        memcpy(variant->alignments, alignments, bytes);

    dotrt_error *error = alignments && !variant->alignments
                             ? error_out_of_memory()
                             : prepare(executable, variant, purpose, aligned);
    return HAND_OVER(error, variant, made, variant_release);
}

dotrt_error *variant_for_trial(dotrt_executable *executable, dotrt_plan *plan,
                               const struct variant *like, struct variant **variant) {
    return make_variant(executable, plan, like->alignments, NULL, FOR_TRIAL, variant);
}

dotrt_error *variant_queue_kernels(dotrt_executable *executable, dotrt_plan *plan) {
    struct variant *variant = NULL;
    TRY(make_variant(executable, plan_retain(plan), NULL, NULL, FOR_QUEUEING, &variant));

    variant_release(variant);
    return NULL;
}

/* ---- The cache ------------------------------------------------------------------------------- */

/* Either sizes with aligned buffers, or a plan with other alignments. */
struct wanted {
    const int64_t *sizes;
    const dotrt_plan *plan;
    const int *alignments;
};

static bool is_wanted(const struct variant *variant, struct wanted wanted) {
    const dotrt_plan *plan = variant->plan;
    if (!variant->alignments)
        return wanted.sizes && bucket_contains(plan->given, plan->program->bucket, wanted.sizes);

    return plan == wanted.plan &&
           memcmp(variant->alignments, wanted.alignments, port_count(plan) * sizeof(int)) == 0;
}

static struct variant *cache_find(dotrt_executable *executable, struct wanted wanted) {
    lock_acquire(&executable->lock);
    struct variant **link = &executable->variants;
    while (*link && !is_wanted(*link, wanted))
        link = &(*link)->next;

    struct variant *found = *link;
    if (found) {
        *link = found->next;
        found->next = executable->variants;
        executable->variants = variant_retain(found);
    }
    lock_release(&executable->lock);
    return found;
}

static void cache_insert(dotrt_executable *executable, struct variant *variant) {
    struct variant *evicted = NULL;
    size_t count = 0;

    lock_acquire(&executable->lock);
    variant->next = executable->variants;
    executable->variants = variant_retain(variant);

    for (struct variant **link = &executable->variants; *link; link = &(*link)->next) {
        if (!(*link)->is_kept && ++count > executable->variant_limit) {
            evicted = *link;
            *link = evicted->next;
            break;
        }
    }
    lock_release(&executable->lock);
    variant_release(evicted);
}

void variants_release(dotrt_executable *executable) {
    while (executable->variants) {
        struct variant *variant = executable->variants;
        executable->variants = variant->next;
        variant_release(variant);
    }
    variant_release(executable->usual);
}

/* ---- The size of the workspace --------------------------------------------------------------- */

/* The plan at the bounds usually needs the most. The sizes just below may be unaligned, and then
 * need copies too. A smaller bucket may pack its arena a little worse, or run more branches, which
 * the margins allow for. */
dotrt_error *workspace_budget(const dotrt_plan *plan, size_t *bytes) {
    int count = plan->given->dimensions.count;
    int64_t below[MAX_DIMENSIONS], most = plan->least_bytes;
    dotrt_plan *other = NULL;

    for (int i = 0; i < count; i++)
        below[i] = plan->given->dimensions.items[i].value - 1;

    dotrt_error *error = bucket_contains(plan->given, plan->program->bucket, below)
                             ? NULL
                             : plan_for_bucket(plan, below, 0, NULL, &other);
    if (dotrt_error_code(error) == DOTRT_OUT_OF_MEMORY)
        return error;

    dotrt_error_free(error);
    most = max64(most, other ? other->least_bytes : 0);
    dotrt_plan_release(other);

    *bytes = (size_t)(most + round_up(most / 8, ARENA_ALIGNMENT) + ALLOWANCE_BYTES);
    if (plan->options.max_workspace_bytes > 0 && *bytes > plan->options.max_workspace_bytes)
        *bytes = plan->options.max_workspace_bytes;
    return NULL;
}

dotrt_error *variants_begin(dotrt_executable *executable) {
    dotrt_plan *plan = executable->plan;
    if (plan_has_buckets(plan))
        return workspace_budget(plan, &executable->workspace_bytes);

    TRY(make_variant(executable, plan_retain(plan), NULL, NULL, FOR_RUNNING, &executable->usual));
    executable->workspace_bytes = executable->prepared_bytes = executable->usual->workspace_bytes;
    return NULL;
}

/* ---- Buckets --------------------------------------------------------------------------------- */

static struct variant *variant_find(dotrt_executable *executable, const int64_t *sizes) {
    return executable->usual ? variant_retain(executable->usual)
                             : cache_find(executable, (struct wanted){sizes});
}

/* Takes over the reference to `plan`. */
static dotrt_error *add_bucket(dotrt_executable *executable, dotrt_plan *plan, const int64_t *sizes,
                               struct variant **variant) {
    TRY(make_variant(executable, plan, NULL, NULL, FOR_RUNNING, variant));
    cache_insert(executable, *variant);

    device_log(executable->device, DOTRT_LOG_INFO, "planned '%s' for the bucket of %s",
               plan->program->name, sizes_text(plan->given, sizes).string);
    return NULL;
}

dotrt_error *variant_plan(dotrt_executable *executable, const int64_t *sizes,
                          struct size_range *bucket, dotrt_plan **plan) {
    struct variant *variant = variant_find(executable, sizes);
    dotrt_plan *known = variant ? variant->plan : executable->plan;
    if (!bucket_contains(known->given, known->program->bucket, sizes))
        return plan_for_bucket(executable->plan, sizes, executable->workspace_bytes, bucket, plan);

    if (bucket)
        memcpy(bucket, known->program->bucket, known->given->dimensions.count * sizeof *bucket);
    *plan = plan_retain(known);
    variant_release(variant);
    return NULL;
}

dotrt_error *variant_for_sizes(dotrt_executable *executable, const int64_t *sizes,
                               struct variant **variant) {
    *variant = variant_find(executable, sizes);
    if (*variant)
        return NULL;

    dotrt_plan *plan;
    TRY(variant_plan(executable, sizes, NULL, &plan));
    return add_bucket(executable, plan, sizes, variant);
}

dotrt_error *variant_keep(dotrt_executable *executable, dotrt_plan *plan, const int64_t *sizes,
                          size_t *workspace_bytes) {
    struct variant *variant = variant_find(executable, sizes);
    if (!variant)
        TRY(add_bucket(executable, plan_retain(plan), sizes, &variant));

    lock_acquire(&executable->lock);
    variant->is_kept = executable->has_kept_variants = true;
    *workspace_bytes = variant->workspace_bytes;
    if (*workspace_bytes > executable->prepared_bytes)
        executable->prepared_bytes = *workspace_bytes;
    lock_release(&executable->lock);

    variant_release(variant);
    return NULL;
}

/* ---- Buffers that are less aligned ----------------------------------------------------------- */

static int port_alignment(const dotrt_binding *binding, size_t port) {
    const dotrt_buffer *buffer = port < binding->parameter_count
                                     ? &binding->parameters[port]
                                     : &binding->results[port - binding->parameter_count];
    return (int)common_alignment(PORT_ALIGNMENT, (int64_t)(uintptr_t)buffer->address);
}

static dotrt_error *variant_for_alignments(dotrt_executable *executable,
                                           const struct variant *aligned, const int *alignments,
                                           struct variant **variant) {
    dotrt_plan *plan = aligned->plan;
    *variant = cache_find(executable, (struct wanted){.plan = plan, .alignments = alignments});
    if (*variant)
        return NULL;

    TRY(make_variant(executable, plan_retain(plan), alignments, aligned, FOR_RUNNING, variant));
    cache_insert(executable, *variant);

    device_log(executable->device, DOTRT_LOG_WARNING,
               "'%s' takes a slower variant, since a buffer is not aligned to %d bytes",
               plan->program->name, PORT_ALIGNMENT);
    return NULL;
}

bool variant_latest_alignments(dotrt_executable *executable, const dotrt_plan *plan,
                               int *alignments) {
    lock_acquire(&executable->lock);
    const struct variant *variant = executable->variants;
    while (variant && !(variant->alignments && variant->plan == plan))
        variant = variant->next;

    if (variant)
        memcpy(alignments, variant->alignments, port_count(plan) * sizeof *alignments);
    lock_release(&executable->lock);
    return variant != NULL;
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

    int *alignments = malloc(count * sizeof *alignments);
    REQUIRE_MEMORY(alignments);
    for (size_t port = 0; port < count; port++)
        alignments[port] = port_alignment(binding, port);

    dotrt_error *error = variant_for_alignments(executable, aligned, alignments, variant);
    free(alignments);
    return error;
}
