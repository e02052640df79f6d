/* Packed forms of constant parameters. A form is known by the digest of the steps that write it and
 * of what they read, so any plan that would write the same bytes finds it. */
#include "runtime/executable.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/passes/passes.h"

/* The steps that one binding ran for the forms that it added. They run again at each refresh. */
struct packing {
    struct packing *next;
    struct bound bound;
    void *memory;
    int step_count;
    int steps[];
};

struct dotrt_weights {
    struct references references;
    dotrt_device *device;

    pthread_mutex_t lock; /* of the rest */
    struct arena arena;
    struct table keys; /* an index into the forms */
    LIST(char *) forms;
    size_t bytes;
    struct packing *first, **end; /* in order, since one form may be made from another */
};

dotrt_error *dotrt_weights_create(dotrt_device *device, dotrt_weights **weights) {
    REQUIRE(weights);
    *weights = NULL;
    REQUIRE(device);

    dotrt_weights *made = malloc(sizeof *made);
    if (!made)
        return error_out_of_memory();

    *made =
        (dotrt_weights){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER, .end = &made->first};
    references_add(&device->references);
    *weights = made;
    return NULL;
}

static void packing_release(struct packing *packing, dotrt_device *device) {
    dotrt_device_free(device, packing->memory);
    bound_release(&packing->bound);
    free(packing);
}

void dotrt_weights_release(dotrt_weights *weights) {
    if (!weights || !references_drop(&weights->references))
        return;

    for (struct packing *packing = weights->first, *next; packing; packing = next) {
        next = packing->next;
        packing_release(packing, weights->device);
    }

    dotrt_device_release(weights->device);
    arena_release(&weights->arena);
    pthread_mutex_destroy(&weights->lock);
    free(weights);
}

size_t dotrt_weights_bytes(dotrt_weights *weights) {
    pthread_mutex_lock(&weights->lock);
    size_t bytes = weights->bytes;
    pthread_mutex_unlock(&weights->lock);
    return bytes;
}

static dotrt_error *run_packing(const struct packing *packing, void *stream) {
    struct execution execution = bound_execution(&packing->bound);
    const struct backend *backend = packing->bound.executable->device->backend;

    for (int i = 0; i < packing->step_count; i++)
        TRY(backend->enqueue(&execution, packing->steps[i], packing->steps[i] + 1, stream));
    return NULL;
}

dotrt_error *dotrt_weights_refresh(dotrt_weights *weights, void *stream) {
    REQUIRE(weights);
    dotrt_error *error = NULL;

    pthread_mutex_lock(&weights->lock);
    for (const struct packing *packing = weights->first; packing && !error; packing = packing->next)
        error = run_packing(packing, stream);
    pthread_mutex_unlock(&weights->lock);
    return error;
}

/* ---- Placing --------------------------------------------------------------------------------- */

/* A packed buffer of the plan being bound. */
struct form {
    struct digest recipe;
    bool is_used;
    int64_t offset; /* in the new memory; -1 if the weights have it already */
};

struct placing {
    dotrt_weights *weights;
    struct bound *bound;
    const dotrt_plan *plan;
    struct arena scratch;
    struct form *forms;      /* by buffer */
    struct packing *packing; /* until the weights take it */
};

static int written_buffer(const struct thunk *step) {
    int access = 0;
    while (!thunk_access(step, access)->writes)
        access++;
    return thunk_access(step, access)->buffer;
}

/* A large literal is known by its address, which the packing keeps from being reused. */
static void digest_source(struct digest *recipe, const struct placing *placing, int source) {
    const struct buffer *buffer = plan_buffer(placing->plan, source);

    if (buffer->kind == BUFFER_PACKED)
        digest_bytes(recipe, &placing->forms[source].recipe, sizeof *recipe);
    else if (buffer->kind == BUFFER_CONSTANT && buffer->bytes <= MAX_FOLDED_BYTES)
        digest_bytes(recipe, buffer->literal, (size_t)buffer->bytes);
    else
        digest_number(recipe, (intptr_t)placing->bound->addresses->buffers[source]);
}

static void write_recipes(struct placing *placing) {
    for (int index = 0; index < placing->plan->packing_steps; index++) {
        const struct thunk *step = placing->plan->steps.items[index].thunk;
        struct form *form = &placing->forms[written_buffer(step)];

        form->is_used = true;
        thunk_digest(&form->recipe, step);
        digest_number(&form->recipe, plan_buffer(placing->plan, written_buffer(step))->bytes);

        for (int i = 0; i < step->nest.accesses.count; i++) {
            const struct access *access = thunk_access(step, i);
            digest_number(&form->recipe, access->offset);
            if (!access->writes && access->buffer != INDEX_BUFFER)
                digest_source(&form->recipe, placing, access->buffer);
        }
    }
}

/* Finds the forms that there are, and returns the bytes that the others need. Two equal ones among
 * those get the same offset. */
static int64_t find_forms(struct placing *placing) {
    const dotrt_weights *weights = placing->weights;
    struct table added = {0};
    int64_t bytes = 0;

    for (int i = 0; i < placing->plan->buffers.count; i++) {
        struct form *form = &placing->forms[i];
        form->offset = -1;
        if (!form->is_used)
            continue;

        const char *key = arena_printf(&placing->scratch, "%s", digest_text(form->recipe).string);
        int known = table_find(&weights->keys, key), twin = table_find(&added, key);

        if (known >= 0) {
            placing->bound->addresses->buffers[i] = weights->forms.items[known];
        } else if (twin >= 0) {
            form->offset = placing->forms[twin].offset;
        } else {
            form->offset = bytes;
            bytes += round_up(plan_buffer(placing->plan, i)->bytes, ARENA_ALIGNMENT);
            table_set(&placing->scratch, &added, key, i);
        }
    }
    return bytes;
}

/* The packing's own workspace follows the new forms. */
static dotrt_error *begin_packing(struct placing *placing, int64_t bytes) {
    const dotrt_plan *plan = placing->plan;
    struct bound *bound = placing->bound;
    size_t address_bytes = sizeof(struct addresses) + plan->buffers.count * sizeof(char *);

    struct packing *packing = placing->packing =
        calloc(1, sizeof *packing + plan->packing_steps * sizeof *packing->steps);
    if (!packing || !(packing->bound.addresses = malloc(address_bytes)))
        return error_out_of_memory();

    packing->bound.executable = bound->executable;
    packing->bound.variant = bound->variant;
    references_add(&bound->executable->references);
    references_add(&bound->variant->references);

    TRY(dotrt_device_allocate(placing->weights->device,
                              (size_t)bytes + bound->variant->prepared->packing_bytes,
                              &packing->memory));
    for (int i = 0; i < plan->buffers.count; i++) {
        if (placing->forms[i].offset >= 0)
            bound->addresses->buffers[i] = (char *)packing->memory + placing->forms[i].offset;
    }

    for (int index = 0; index < plan->packing_steps; index++) {
        if (placing->forms[written_buffer(plan->steps.items[index].thunk)].offset >= 0)
            packing->steps[packing->step_count++] = index;
    }

    memcpy(packing->bound.addresses, bound->addresses, address_bytes);
    packing->bound.addresses->workspaces[0] = (char *)packing->memory + bytes;
    return NULL;
}

static void keep_packing(struct placing *placing, int64_t bytes) {
    dotrt_weights *weights = placing->weights;

    weights->bytes += (size_t)bytes;
    *weights->end = placing->packing;
    weights->end = &placing->packing->next;
    placing->packing = NULL;

    for (int i = 0; i < placing->plan->buffers.count; i++) {
        if (placing->forms[i].offset < 0)
            continue;

        const char *key =
            arena_printf(&weights->arena, "%s", digest_text(placing->forms[i].recipe).string);
        APPEND(&weights->arena, &weights->forms, placing->bound->addresses->buffers[i]);
        table_set(&weights->arena, &weights->keys, key, weights->forms.count - 1);
    }
}

static dotrt_error *place_guarded(struct placing *placing) {
    ARENA_GUARD(&placing->scratch);
    placing->weights->arena.guard = placing->scratch.guard;
    placing->forms = NEW_ARRAY(&placing->scratch, struct form, placing->plan->buffers.count);
    write_recipes(placing);

    int64_t bytes = find_forms(placing);
    if (bytes == 0)
        return NULL;

    TRY(begin_packing(placing, bytes));
    dotrt_error *error = run_packing(placing->packing, NULL);
    TRY(error_first(error, dotrt_device_wait(placing->weights->device, NULL)));

    keep_packing(placing, bytes);
    return NULL;
}

dotrt_error *weights_place(dotrt_weights *weights, struct bound *bound) {
    if (weights->device != bound->executable->device)
        return INVALID("the weights belong to another dotrt_device than the executable does");

    struct placing placing = {weights, bound, .plan = bound->variant->plan};
    references_add(&weights->references);
    bound->weights = weights;

    pthread_mutex_lock(&weights->lock);
    dotrt_error *error = place_guarded(&placing);
    pthread_mutex_unlock(&weights->lock);

    if (placing.packing)
        packing_release(placing.packing, weights->device);
    arena_release(&placing.scratch);
    return error ? error_wrap(error, "packing the weights") : NULL;
}
