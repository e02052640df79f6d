/* The pass `pack-once`: weight pre-packing. Thunks that only convert, scale, pad or concatenate
 * constant parameters run once, when the parameters are bound. The solvers' own packing copies of
 * constant buffers then run once too. */
#include "thunks/passes.h"

#include "base/numbers.h"
#include "thunks/uses.h"

enum {
    MAX_GROWTH = 2, /* a value that grows more is a broadcast, which is not worth keeping */

    /* A table this small is kept even if it comes from iotas alone. Weights that are unpacked by a
     * table of shifts are constant only if the table is. */
    SMALL_TABLE = 32,
};

/* What the writers of a temporary have done so far. */
struct origin {
    int writers;
    bool varies; /* between runs, or between sizes, each of which would need a packed copy */
    int64_t constant_elements, elements; /* read and written */
};

static void note_writer(const dotrt_plan *plan, const struct thunk *thunk, int store,
                        struct origin *origin) {
    origin->writers++;
    origin->varies |= thunk->kind != THUNK_EXPRESSION || !nest_is_fixed(&thunk->nest);
    origin->elements += access_elements(&thunk->nest, thunk_access(thunk, store));

    FOR_EACH_INDEXED(i, const struct access *, access, thunk->nest.accesses) {
        if (i == store || access->buffer == INDEX_BUFFER)
            continue;

        const struct buffer *buffer = plan_buffer(plan, access->buffer);
        if (buffer->is_constant)
            origin->constant_elements += access_elements(&thunk->nest, access);
        origin->varies |=
            access->writes || (!buffer->is_constant && buffer->kind != BUFFER_CONSTANT);
    }
}

dotrt_error *pack_once(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (planner->options->constant_count == 0)
        return NULL;

    const struct buffer_uses *uses = find_buffer_uses(planner);
    struct origin *origins = NEW_ARRAY(planner->scratch, struct origin, plan->buffers.count);

    /* A parameter with a named dimension would need a packed copy for each size. */
    for (size_t i = 0; i < planner->options->constant_count; i++) {
        int number = planner->options->constants[i];
        int value = plan->given->ports[DOTRT_PARAMETERS].items[number].value;
        plan_buffer(plan, number)->is_constant =
            !plan_has_buckets(plan) || !program_at(plan->given, value)->varies;
    }

    FOR_EACH_VALUE(const struct thunk *, thunk, plan->root.members) {
        for (int i = 0; i < thunk->nest.accesses.count; i++) {
            int written = thunk_access(thunk, i)->buffer;
            if (!thunk_access(thunk, i)->writes || written == INDEX_BUFFER)
                continue;

            struct buffer *buffer = plan_buffer(plan, written);
            struct origin *origin = &origins[written];
            note_writer(plan, thunk, i, origin);

            /* A buffer may be packed again while a run reads it. That is harmless only if no
             * element is written twice, as a pad's fill and copy would do. */
            bool overwrites = type_array_bytes(thunk_access(thunk, i)->type, origin->elements) >
                              buffer->bytes.value;

            if (buffer->kind == BUFFER_TEMPORARY && origin->writers == uses[written].writer_count &&
                !origin->varies && !overwrites &&
                origin->elements <= max64(SMALL_TABLE, MAX_GROWTH * origin->constant_elements)) {
                buffer->kind = BUFFER_PACKED;
                buffer->is_constant = true;
            }
        }
    }
    return NULL;
}
