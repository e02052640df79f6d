/* The pass `batch`: equal, independent contractions, such as one for each slice of stacked weights,
 * become one strided-batched GEMM. That needs evenly spaced matrices. Matrices within one buffer
 * are taken as they lie, and temporaries are moved side by side. Different parameters could be
 * anywhere in memory, so their contractions are not batched. */
#include "thunks/passes.h"

#include "base/numbers.h"
#include "thunks/gemm/attention_dots.h"
#include "thunks/quantised.h"
#include "thunks/select/estimate.h"
#include "thunks/uses.h"

enum {
    MAX_CONTRACTIONS = 1024, /* in one batch */
};

/* Contractions that can all run at one position. */
struct batch {
    LIST(int) positions;
    int first_reader; /* of any of their results */
    int last_writer;  /* of any of their operands */
};

/* The place in a larger buffer that a temporary has moved to. */
struct home {
    int buffer; /* 0 until the temporary moves; buffer 0 is never a temporary */
    symint bytes_in;
};

struct batching {
    const struct planner *planner;
    dotrt_plan *plan;
    const struct buffer_uses *uses;
    int *last_writers; /* by buffer, like the next two: one more than the position */
    struct home *homes;
    bool *is_touched; /* a batch already uses the buffer, so it must not move again */

    int *moved_to; /* by position: the position of its batch, or else itself */

    struct table open; /* the latest batch for each key */
    LIST(struct batch) batches;
};

static struct thunk *thunk_at(const struct batching *batching, int position) {
    return batching->plan->root.members.items[position];
}

static bool is_temporary(const struct batching *batching, int buffer) {
    return plan_buffer(batching->plan, buffer)->kind == BUFFER_TEMPORARY;
}

/* ---- Finding batches ------------------------------------------------------------------------- */

static struct digest_text key_of(const struct batching *batching, const struct thunk *thunk) {
    struct digest digest = {0};
    thunk_digest(&digest, thunk);

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int buffer = thunk_access(thunk, i)->buffer;
        digest_number(&digest, is_temporary(batching, buffer) ? -1 : buffer);
    }
    return digest_text(digest);
}

/* A pad, an update or a solve overwrites earlier writes to its buffer, so the writers of such a
 * buffer must keep their order. */
static bool can_move(const struct batching *batching, const struct thunk *thunk) {
    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->writes && batching->uses[access->buffer].has_ordered_writers)
            return false;
    }
    return true;
}

/* An operand that is dequantised is better left to become a prologue, and never to reach memory. */
static bool has_quantised_operand(const struct batching *batching, const struct thunk *thunk) {
    for (int side = ACCESS_LHS; batching->planner->generates && side <= ACCESS_RHS; side++) {
        int writer = sole_writer(batching->uses, thunk_access(thunk, side));
        const struct thunk *source = writer >= 0 ? thunk_at(batching, writer) : NULL;
        if (source && source->kind == THUNK_EXPRESSION && may_read_quantised(source))
            return true;
    }
    return false;
}

/* Narrows the positions that a batch can take to those that suit the contraction at `position`. */
static void narrow_bounds(const struct batching *batching, struct batch *batch, int position) {
    const struct thunk *thunk = thunk_at(batching, position);

    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        const struct buffer_uses *uses = &batching->uses[access->buffer];

        if (!access->writes)
            batch->last_writer =
                (int)max64(batch->last_writer, batching->last_writers[access->buffer] - 1);
        for (int j = 0; access->writes && j < uses->readers.count; j++)
            batch->first_reader =
                (int)min64(batch->first_reader, batching->moved_to[uses->readers.items[j]]);
    }
}

/* Returns a member's position that is after all the batch's writers and before all its readers, or
 * -1. */
static int find_position(const struct batch *batch) {
    FOR_EACH_VALUE(int, position, batch->positions) {
        if (position > batch->last_writer && position < batch->first_reader)
            return position;
    }
    return -1;
}

static void join_batch(struct batching *batching, int position) {
    struct arena *scratch = batching->planner->scratch;
    struct digest_text key = key_of(batching, thunk_at(batching, position));
    struct batch own = {.first_reader = INT32_MAX, .last_writer = -1};
    int number = table_find(&batching->open, key.string);

    if (number >= 0 && number < batching->batches.count &&
        batching->batches.items[number].positions.count < MAX_CONTRACTIONS) {
        struct batch joined = batching->batches.items[number];
        narrow_bounds(batching, &joined, position);
        APPEND(scratch, &joined.positions, position);

        if (find_position(&joined) >= 0) {
            batching->batches.items[number] = joined;
            return;
        }
    }

    narrow_bounds(batching, &own, position);
    APPEND(scratch, &own.positions, position);
    table_set(scratch, &batching->open, arena_copy(scratch, &key, 1, sizeof key),
              batching->batches.count);
    APPEND(scratch, &batching->batches, own);
}

/* ---- Spacing --------------------------------------------------------------------------------- */

static const struct access *member_access(const struct batching *batching,
                                          const struct batch *batch, int member, int access) {
    return thunk_access(thunk_at(batching, batch->positions.items[member]), access);
}

/* Redirects an access to the buffer that its temporary has moved to, if the temporary has moved. */
static struct access at_home(const struct batching *batching, struct access access) {
    if (access.buffer != INDEX_BUFFER && batching->homes[access.buffer].buffer > 0) {
        symint bits = sym_times(batching->homes[access.buffer].bytes_in, 8);
        access.offset = sym_add(access.offset, sym_divide_down(bits, type_bits(access.type)));
        access.buffer = batching->homes[access.buffer].buffer;
    }
    return access;
}

/* Finds the batch stride of one access. Returns false unless that access is in the same buffer for
 * all members, and evenly spaced. */
static bool find_stride(const struct batching *batching, const struct batch *batch, int access,
                        symint *stride) {
    struct access first = at_home(batching, *member_access(batching, batch, 0, access));

    for (int member = 1; member < batch->positions.count; member++) {
        struct access own = at_home(batching, *member_access(batching, batch, member, access));
        if (member == 1)
            *stride = sym_subtract(own.offset, first.offset);
        if (own.buffer != first.buffer ||
            !sym_equal(own.offset, sym_add(first.offset, sym_times(*stride, member))))
            return false;
    }

    /* A stride keeps its sign at every size. */
    return sym_is_fixed(*stride) || sym_lowest(sym_abs(*stride)) > 1;
}

/* Moves the members' temporaries for one access side by side, where they are free to move. */
static void gather(struct batching *batching, const struct batch *batch, int access) {
    const struct buffer first =
        *plan_buffer(batching->plan, member_access(batching, batch, 0, access)->buffer);
    symint spacing = sym_pad(first.bytes, PORT_ALIGNMENT);
    int gathered = plan_add_buffer(batching->plan, BUFFER_TEMPORARY, first.name,
                                   sym_times(spacing, batch->positions.count));

    for (int member = 0; member < batch->positions.count; member++) {
        int buffer = member_access(batching, batch, member, access)->buffer;

        if (is_temporary(batching, buffer) && !batching->is_touched[buffer] &&
            batching->homes[buffer].buffer == 0 &&
            sym_equal(plan_buffer(batching->plan, buffer)->bytes, first.bytes))
            batching->homes[buffer] = (struct home){gathered, sym_times(spacing, member)};
    }
}

/* Returns one contraction for the whole batch, or NULL if its matrices cannot be spaced evenly.
 * Members that share an operand become more rows or columns of one GEMM. */
static struct thunk *stack(struct batching *batching, const struct batch *batch) {
    struct thunk *stacked =
        thunk_clone(batching->planner->scratch, thunk_at(batching, batch->positions.items[0]));
    struct nest *nest = &stacked->nest;
    if (!nest_insert_axis(nest, 0, ROLE_BATCH, sym(batch->positions.count)))
        return NULL;

    /* All moves come first, since one temporary may be in several accesses. */
    for (int i = 0; i < nest->accesses.count; i++) {
        if (!find_stride(batching, batch, i, &(symint){0}))
            gather(batching, batch, i);
    }

    for (int i = 0; i < nest->accesses.count; i++) {
        struct access *access = thunk_access(stacked, i);
        if (!find_stride(batching, batch, i, &access->strides[0]))
            return NULL;
        *access = at_home(batching, *access);
    }

    if (thunk_access(stacked, ACCESS_LHS)->strides[0].value == 0)
        nest->roles[0] = ROLE_N;
    else if (thunk_access(stacked, ACCESS_RHS)->strides[0].value == 0)
        nest->roles[0] = ROLE_M;

    nest_sort(nest, nest->roles[0], ACCESS_RESULT);
    return stacked;
}

/* ---- The pass -------------------------------------------------------------------------------- */

/* Keeps the moves of the temporaries if the batch was made, and undoes them otherwise. */
static void keep_or_undo_moves(struct batching *batching, const struct batch *batch, bool is_made) {
    for (int member = 0; member < batch->positions.count; member++) {
        const struct thunk *thunk = thunk_at(batching, batch->positions.items[member]);

        for (int i = 0; i < thunk->nest.accesses.count; i++) {
            int buffer = thunk_access(thunk, i)->buffer;
            batching->is_touched[buffer] |= is_made;
            if (!batching->is_touched[buffer])
                batching->homes[buffer] = (struct home){0};
        }
    }
}

static bool pays(const struct batching *batching, const struct batch *batch,
                 const struct thunk *stacked) {
    const struct thunk *member = thunk_at(batching, batch->positions.items[0]);
    struct cost together = estimate_cost(batching->planner, stacked);
    struct cost alone = estimate_cost(batching->planner, member);

    return together.solver == alone.solver &&
           together.seconds < batch->positions.count * alone.seconds;
}

static void note_writes(struct batching *batching, const struct thunk *thunk, int position) {
    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->writes && access->buffer != INDEX_BUFFER)
            batching->last_writers[access->buffer] =
                (int)max64(batching->last_writers[access->buffer], position + 1);
    }
}

static void make_batch(struct batching *batching, struct batch *batch, struct thunk **made) {
    dotrt_plan *plan = batching->plan;

    /* Earlier batches have moved some readers and writers since the bounds were found. */
    for (int member = 0; member < batch->positions.count; member++)
        narrow_bounds(batching, batch, batch->positions.items[member]);

    int position = find_position(batch);
    struct thunk *stacked = position < 0 ? NULL : stack(batching, batch);
    bool is_made = stacked && pays(batching, batch, stacked);

    keep_or_undo_moves(batching, batch, is_made);
    if (!is_made)
        return;

    made[position] = thunk_clone(&plan->arena, stacked);
    plan->statistics.counts[STAT_BATCHED] += batch->positions.count;

    for (int member = 0; member < batch->positions.count; member++) {
        const struct thunk *thunk = thunk_at(batching, batch->positions.items[member]);
        batching->moved_to[batch->positions.items[member]] = position;
        note_writes(batching, thunk, position);

        if (member > 0)
            thunk_take_names(&plan->arena, made[position], thunk);
    }
}

static void move_everything_home(const struct batching *batching, struct thunk *const *made) {
    const struct planner *planner = batching->planner;
    dotrt_plan *plan = batching->plan;

    for (int position = 0; position < plan->root.members.count; position++) {
        struct thunk **thunk = &plan->root.members.items[position];

        for (int i = 0; i < (*thunk)->nest.accesses.count; i++)
            *thunk_access(*thunk, i) = at_home(batching, *thunk_access(*thunk, i));
        if (made[position] || batching->moved_to[position] != position)
            *thunk = made[position];
    }

    for (int value = 0; value < planner->program->instructions.count; value++) {
        const struct view *view = planner->outputs[value];
        if (!view || batching->homes[view->buffer].buffer == 0)
            continue;

        struct view *moved = arena_copy(&plan->arena, view, 1, sizeof *view);
        struct access start =
            at_home(batching, (struct access){view->buffer, view->type, .offset = view->offset});

        moved->buffer = start.buffer;
        moved->offset = start.offset;
        planner->outputs[value] = moved;
    }
    compact_root(plan);
}

dotrt_error *batch_contractions(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct arena *scratch = planner->scratch;
    int count = plan->root.members.count;

    /* A batch needs all of its matrices at once. */
    if (plan_is_short_of_memory(plan))
        return NULL;

    struct batching batching = {
        planner,
        plan,
        find_buffer_uses(planner),
        NEW_ARRAY(scratch, int, plan->buffers.count),
        NEW_ARRAY(scratch, struct home, plan->buffers.count),
        .is_touched = NEW_ARRAY(scratch, bool, plan->buffers.count),
        .moved_to = NEW_ARRAY(scratch, int, count),
    };
    struct thunk **made = NEW_ARRAY(scratch, struct thunk *, count);

    for (int position = 0; position < count; position++)
        batching.moved_to[position] = position;

    for (int position = 0; position < count; position++) {
        const struct thunk *thunk = thunk_at(&batching, position);

        /* The dots of an attention could not be fused once they were joined with others. */
        if (thunk->kind == THUNK_CONTRACTION && can_move(&batching, thunk) &&
            !may_be_attention(planner, thunk) && !has_quantised_operand(&batching, thunk))
            join_batch(&batching, position);
        note_writes(&batching, thunk, position);
    }

    for (int i = 0; i < batching.batches.count; i++) {
        if (batching.batches.items[i].positions.count > 1)
            make_batch(&batching, &batching.batches.items[i], made);
    }

    move_everything_home(&batching, made);
    return NULL;
}
