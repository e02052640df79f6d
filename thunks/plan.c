/* Queries about a plan's buffers, and the release of a plan. */
#include "thunks/plan.h"

#include <stdlib.h>
#include <string.h>

int plan_add_buffer(dotrt_plan *plan, enum buffer_kind kind, const char *name, symint bytes) {
    int number = plan->buffers.count;
    APPEND(&plan->arena, &plan->buffers,
           (struct buffer){kind, name, bytes, .port = -1, .is_constant = kind == BUFFER_PACKED,
                           .storage = number, .offset = -1});
    return number;
}

int plan_host(const dotrt_plan *plan, int buffer) {
    const struct buffer *storage = plan_buffer(plan, plan_buffer(plan, buffer)->storage);
    return storage->kind == BUFFER_WINDOW ? plan_host(plan, storage->whole) : storage->storage;
}

int plan_writing_access(const dotrt_plan *plan, const struct thunk *thunk, int access) {
    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        if (thunk_access(thunk, i)->writes &&
            plan_same_start(plan, thunk_access(thunk, i), thunk_access(thunk, access)))
            return i;
    }
    return access;
}

bool plan_only_reads(const dotrt_plan *plan, const struct access *access) {
    if (access->buffer < 0)
        return access->buffer == INDEX_BUFFER;

    const struct buffer *buffer = plan_buffer(plan, access->buffer);
    while (buffer->kind == BUFFER_WINDOW)
        buffer = plan_buffer(plan, buffer->whole);

    if (buffer->kind == BUFFER_PARAMETER)
        return !plan->program->ports[DOTRT_PARAMETERS].items[buffer->port].overwritten;
    return buffer->kind == BUFFER_CONSTANT || buffer->kind == BUFFER_PACKED;
}

bool plan_packs(const dotrt_plan *plan, const struct thunk *thunk) {
    for (int i = 0; thunk->kind == THUNK_EXPRESSION && i < thunk->nest.accesses.count; i++) {
        if (thunk_access(thunk, i)->writes)
            return plan_buffer(plan, thunk_access(thunk, i)->buffer)->kind == BUFFER_PACKED;
    }
    return false;
}

/* The reference count and the arena are not copied: other threads may be changing the count. */
dotrt_plan *plan_share(const dotrt_plan *plan) {
    dotrt_plan *copy = calloc(1, sizeof *copy);
    size_t shared = offsetof(dotrt_plan, program);

    if (copy)
        memcpy((char *)copy + shared, (const char *)plan + shared, sizeof *copy - shared);
    return copy;
}

void dotrt_plan_release(dotrt_plan *plan) {
    if (!plan || !references_drop(&plan->references))
        return;

    if (plan->untimed) {
        dotrt_plan_release(plan->untimed);
        free(plan->measurements);
    } else {
        for (int i = 0; i < plan->bodies.count; i++)
            dotrt_plan_release(plan->bodies.items[i]);
        for (int i = 0; i < plan->values.count; i++)
            dotrt_program_release(plan->values.items[i].program);
        dotrt_program_release(plan->program);
        tuning_release(plan->tuning);
        dotrt_plan_release(plan->symbolic);
        arena_release(&plan->arena);
    }
    free(plan);
}

struct completed_value **plan_list_completed(struct arena *arena, const dotrt_plan *plan) {
    struct completed_value **lists = NEW_ARRAY(arena, struct completed_value *, plan->steps.count);

    FOR_EACH(const struct located_values *, values, plan->values) {
        for (int value = values->program->instructions.count - 1; value >= 0; value--) {
            int step = values->locations[value].step;
            if (step < 0)
                continue;

            struct completed_value completed = {values, value, lists[step]};
            lists[step] = arena_copy(arena, &completed, 1, sizeof completed);
        }
    }
    return lists;
}
