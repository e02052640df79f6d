/* Finds the readers and writers of each buffer, and removes dead thunks. */
#include "thunks/passes.h"

#include "thunks/uses.h"

struct buffer_uses *find_buffer_uses(const struct planner *planner) {
    const dotrt_plan *plan = planner->plan;
    struct buffer_uses *uses = NEW_ARRAY(planner->scratch, struct buffer_uses, plan->buffers.count);

    for (int position = 0; position < plan->root.members.count; position++) {
        const struct thunk *thunk = plan->root.members.items[position];

        FOR_EACH(const struct access *, access, thunk->nest.accesses) {
            if (access->buffer == INDEX_BUFFER)
                continue;

            struct buffer_uses *use = &uses[access->buffer];
            if (!access->writes)
                APPEND(planner->scratch, &use->readers, position);
            else if (use->writer_count++ == 0)
                use->first_writer = position;
            else
                use->has_ordered_writers = !plan_buffer(plan, access->buffer)->has_disjoint_writers;
        }
    }
    return uses;
}

int sole_writer(const struct buffer_uses *uses, const struct access *read) {
    if (read->writes || read->buffer < 0 || uses[read->buffer].writer_count != 1)
        return -1;
    return uses[read->buffer].first_writer;
}

int private_writer(const dotrt_plan *plan, const struct buffer_uses *uses,
                   const struct thunk *thunk, int access) {
    const struct access *read = thunk_access(thunk, access);
    int writer = sole_writer(uses, read);
    if (writer < 0 || uses[read->buffer].readers.count != 1 ||
        !access_is_complete(&thunk->nest, read))
        return -1;

    const struct buffer *buffer = plan_buffer(plan, read->buffer);
    symint bytes = sym_array_bytes(read->type, access_extent(&thunk->nest, read));
    return buffer_can_vanish(buffer) && sym_equal(bytes, buffer->bytes) ? writer : -1;
}

void compact_root(dotrt_plan *plan) {
    int kept = 0;
    for (int position = 0; position < plan->root.members.count; position++) {
        if (plan->root.members.items[position])
            plan->root.members.items[kept++] = plan->root.members.items[position];
    }
    plan->root.members.count = kept;
}

static bool is_needed(const dotrt_plan *plan, const struct thunk *thunk, const bool *read) {
    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->writes &&
            (read[access->buffer] || plan_buffer(plan, access->buffer)->kind != BUFFER_TEMPORARY))
            return true;
    }
    return false;
}

dotrt_error *remove_dead_thunks(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    bool *read = NEW_ARRAY(planner->scratch, bool, plan->buffers.count);

    for (int position = plan->root.members.count - 1; position >= 0; position--) {
        struct thunk *thunk = plan->root.members.items[position];
        if (!is_needed(plan, thunk, read)) {
            plan->root.members.items[position] = NULL;
            continue;
        }

        FOR_EACH(const struct access *, access, thunk->nest.accesses) {
            if (!access->writes && access->buffer != INDEX_BUFFER)
                read[access->buffer] = true;
        }
    }

    compact_root(plan);
    return NULL;
}
