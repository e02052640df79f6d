/* The pass `lookups`: fuses a gather into the kernels that read its result, and a scatter into the
 * kernel that computes its updates. The kernel's access then goes to the large array itself,
 * through lookup axes (layout/nest.h). The pass runs after the other fusions, which therefore see
 * only affine accesses. */
#include "thunks/fusion/kernels.h"

enum {
    MAX_READERS = 8,
    MAX_MEMBERS = 16,
    SHORTEST_ROW_BYTES = 16, /* that a GEMM gathers or scatters */
};

/* A gather, a dynamic slice or update, or a scatter, as a copy between a dense array and a window
 * that indices move through a larger array. */
struct indexed_move {
    const struct thunk *thunk;
    struct nest nest; /* without the axes along which the window moves */
    int dense, window;
    enum index_use use;

    int count;
    int indices[MAX_INDEXED_DIMS];
    struct axis moves[MAX_INDEXED_DIMS];
};

struct lookups {
    const struct planner *planner;
    struct arena *arena;
    struct buffer_uses *uses;
    struct thunk **thunks;
};

/* A scatter can be a store only if it assigns, and its updates neither collide nor span several
 * indexed positions. */
static bool is_plain_scatter(const struct thunk *thunk) {
    bool is = thunk->combiner.op == OP_COPY && thunk->combiner.collisions == COLLISIONS_NONE;

    for (int group = 0; is && group < scatter_group_count(thunk); group++)
        is = access_elements(&thunk->nest, thunk_access(thunk, scatter_index(group) + 1)) == 1;
    return is;
}

static bool describe_move(struct arena *arena, const struct thunk *thunk,
                          struct indexed_move *move) {
    bool scatters = thunk->kind == THUNK_SCATTER;
    if (scatters ? !is_plain_scatter(thunk) : thunk->kind != THUNK_INDEXED)
        return false;

    bool writes =
        scatters || access_moves_along(&thunk->nest, thunk_access(thunk, INDEXED_TO), ROLE_GROUP);
    *move = (struct indexed_move){
        thunk,
        nest_copy(arena, &thunk->nest),
        writes ? INDEXED_FROM : INDEXED_TO,
        writes ? INDEXED_TO : INDEXED_FROM,
        scatters ? INDEX_DROPS : INDEX_CLAMPS,
        .count =
            scatters ? scatter_group_count(thunk) : thunk->nest.rank - indexed_outer_rank(thunk),
    };

    move->nest.rank -= move->count;
    for (int i = 0; i < move->count; i++) {
        move->indices[i] = scatters ? scatter_index(i) : INDEXED_FIRST_INDEX + i;
        move->moves[i] =
            access_axis(&thunk->nest, thunk_access(thunk, move->window), move->nest.rank + i);
        if (sym_lowest(move->moves[i].extent) < 2)
            return false;
    }
    return move->count > 0;
}

static const struct access *move_access(const struct indexed_move *move, int access) {
    return &move->nest.accesses.items[access];
}

/* A GEMM's loads and stores are efficient only for whole vectors. */
static bool moves_rows(const struct indexed_move *move) {
    const struct access *window = move_access(move, move->window);
    int minor = access_minor_axis(&move->nest, window);
    bool does = minor >= 0 && sym_is(window->strides[minor], 1) &&
                move->nest.extents[minor].value * type_bytes(window->type) >= SHORTEST_ROW_BYTES;

    for (int i = 0; does && i < move->count; i++)
        does = sym_is(move_access(move, move->indices[i])->strides[minor], 0);
    return does;
}

/* ---- Redirecting one access ------------------------------------------------------------------ */

/* Returns the lookup axis for this index, which is new unless the nest has an equal one. */
static int add_lookup(struct arena *arena, struct nest *nest, struct access index, symint extent) {
    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] != ROLE_LOOKUP || !sym_equal(nest->extents[axis], extent))
            continue;

        const struct access *known = &nest->accesses.items[nest_lookup_index(nest, axis)];
        struct access marked = index;
        marked.strides[axis] = sym(1);
        if (known->buffer == index.buffer && access_same_walk(nest, known, &marked))
            return axis;
    }

    nest_insert_axis(nest, nest->rank, ROLE_LOOKUP, extent);
    index.strides[nest->rank - 1] = sym(1);
    APPEND(arena, &nest->accesses, index);
    return nest->rank - 1;
}

/* Makes an access to the dense array go to the window instead. */
static bool redirect(struct arena *arena, struct nest *nest, int access,
                     const struct indexed_move *move) {
    struct match match;
    if (nest->accesses.items[access].index_use ||
        access_has_lookup(nest, &nest->accesses.items[access]) ||
        !nest_match(nest, access, &move->nest, move->dense, &match) ||
        nest->rank + move->count > MAX_AXES || nest->accesses.count + move->count > MAX_ACCESSES)
        return false;

    struct access restated[1 + MAX_INDEXED_DIMS];
    for (int i = 0; i <= move->count; i++)
        restated[i] = match_access(&match, nest, &move->nest,
                                   i < move->count ? move->indices[i] : move->window);
    nest->accesses.items[access] = restated[move->count];

    for (int i = 0; i < move->count; i++) {
        restated[i].index_use = (unsigned char)move->use;
        int axis = add_lookup(arena, nest, restated[i], move->moves[i].extent);
        symint *stride = &nest->accesses.items[access].strides[axis];
        *stride = sym_add(*stride, move->moves[i].stride);
    }
    return true;
}

static struct thunk *redirect_leaf(struct arena *arena, const struct thunk *leaf,
                                   const struct indexed_move *move) {
    struct thunk *copy = thunk_clone(arena, leaf);

    for (int i = 0; i < leaf->nest.accesses.count; i++) {
        if (thunk_access(leaf, i)->buffer != move_access(move, move->dense)->buffer)
            continue;
        if ((leaf->kind == THUNK_PRODUCT && !moves_rows(move)) ||
            !redirect(arena, &copy->nest, i, move))
            return NULL;
    }
    return copy;
}

/* Returns a copy of the thunk that uses the window in place of the dense array, or NULL. */
static struct thunk *redirect_thunk(struct arena *arena, const struct thunk *thunk,
                                    const struct indexed_move *move) {
    if (thunk->kind == THUNK_CONTRACTION || thunk->kind == THUNK_RAGGED)
        thunk = product_from(arena, thunk);

    int count = thunk ? thunk_member_count(thunk) : 0;
    if (count <= 0 || count > MAX_MEMBERS || thunk->kind == THUNK_CHAIN ||
        !(thunk_has_nodes(thunk) || thunk_has_members(thunk)))
        return NULL;

    struct thunk *members[MAX_MEMBERS];
    for (int i = 0; i < count; i++) {
        if (!(members[i] = redirect_leaf(arena, thunk_member(thunk, i), move)))
            return NULL;
    }

    struct thunk *copy = members[0];
    if (thunk_has_members(thunk)) {
        struct thunk *whole = gather_members(arena, thunk->kind, members, thunk->members.count);
        copy = thunk_clone(arena, thunk);
        copy->nest = whole->nest;
        copy->members = whole->members;
    }

    copy->unfused = NULL;
    copy->reason = NULL;
    thunk_take_names(arena, copy, move->thunk);
    return copy;
}

static double seconds_of(const struct lookups *lookups, const struct thunk *thunk) {
    double seconds = cached_estimate(lookups->planner, thunk).seconds;
    arena_empty(lookups->planner->sketches);
    return seconds;
}

/* ---- Gathers --------------------------------------------------------------------------------- */

/* True if a thunk after `first` and before `last` starts an update of the buffer, which can be in
 * place only if no later thunk reads the buffer. */
static bool is_updated_between(const struct lookups *lookups, int buffer, int first, int last) {
    const dotrt_plan *plan = lookups->planner->plan;
    if (buffer < 0)
        return false;

    FOR_EACH_VALUE(int, position, lookups->uses[buffer].readers) {
        const struct thunk *reader = lookups->thunks[position];
        if (position <= first || position >= last || !reader)
            continue;

        FOR_EACH(const struct access *, store, reader->nest.accesses) {
            if (store->writes && (lookups->uses[store->buffer].writer_count > 1 ||
                                  plan_buffer(plan, store->buffer)->kind == BUFFER_ALIASED_RESULT))
                return true;
        }
    }
    return false;
}

static void try_to_fuse_gather(struct lookups *lookups, int position,
                               const struct indexed_move *move) {
    dotrt_plan *plan = lookups->planner->plan;
    int buffer = move_access(move, move->dense)->buffer;
    const struct buffer_uses *uses = &lookups->uses[buffer];
    struct thunk *fused[MAX_READERS] = {NULL};
    double gain = seconds_of(lookups, move->thunk);

    if (!buffer_can_vanish(plan_buffer(plan, buffer)) || uses->readers.count > MAX_READERS ||
        uses->readers.count == 0 ||
        is_updated_between(lookups, move_access(move, move->window)->buffer, position,
                           uses->readers.items[uses->readers.count - 1]))
        return;

    FOR_EACH_INDEXED(i, const int *, reader, uses->readers) {
        if (i > 0 && reader[-1] == *reader)
            continue;
        if (!lookups->thunks[*reader] ||
            !(fused[i] = redirect_thunk(lookups->arena, lookups->thunks[*reader], move)))
            return;
        gain += seconds_of(lookups, lookups->thunks[*reader]) - seconds_of(lookups, fused[i]);
    }
    if (!(gain > 0))
        return;

    for (int i = 0; i < uses->readers.count; i++) {
        if (fused[i])
            lookups->thunks[uses->readers.items[i]] = fused[i];
    }
    lookups->thunks[position] = NULL;
    plan->statistics.counts[STAT_GATHER]++;
}

/* ---- Scatters -------------------------------------------------------------------------------- */

static bool scatters_into(const struct thunk *thunk, int buffer) {
    for (int i = 0; i < thunk_member_count(thunk); i++) {
        const struct nest *nest = &thunk_member(thunk, i)->nest;
        int access = nest_sole_access(nest, buffer);
        if (access >= 0 && access_has_lookup(nest, &nest->accesses.items[access]))
            return true;
    }
    return false;
}

/* The writer moves to the scatter's position, past the copy that starts the updated array. */
static bool can_sink(const struct lookups *lookups, int writer, int position, int updates) {
    const struct thunk *thunk = lookups->thunks[writer];

    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->buffer < 0 || access->buffer == updates)
            continue;

        const struct buffer_uses *uses = &lookups->uses[access->buffer];
        bool shares_buffer = uses->writer_count > 1 && !scatters_into(thunk, access->buffer);
        if (access->writes
                ? shares_buffer || (uses->readers.count > 0 && uses->readers.items[0] <= position)
                : is_updated_between(lookups, access->buffer, writer, position))
            return false;
    }
    return true;
}

static int writer_of_updates(const dotrt_plan *plan, const struct buffer_uses *uses,
                             const struct indexed_move *move) {
    return private_writer(plan, uses, &(struct thunk){.nest = move->nest}, move->dense);
}

static void try_to_fuse_scatter(struct lookups *lookups, int position,
                                const struct indexed_move *move) {
    dotrt_plan *plan = lookups->planner->plan;
    int writer = writer_of_updates(plan, lookups->uses, move);
    if (writer < 0 || !lookups->thunks[writer] ||
        lookups->thunks[writer]->kind == THUNK_ATTENTION ||
        !can_sink(lookups, writer, position, move_access(move, move->dense)->buffer))
        return;

    struct thunk *fused = redirect_thunk(lookups->arena, lookups->thunks[writer], move);
    if (!fused || !(seconds_of(lookups, fused) < seconds_of(lookups, lookups->thunks[writer]) +
                                                     seconds_of(lookups, move->thunk)))
        return;

    lookups->thunks[writer] = NULL;
    lookups->thunks[position] = fused;
    FOR_EACH(const struct access *, store, fused->nest.accesses) {
        if (store->writes && lookups->uses[store->buffer].writer_count == 1)
            lookups->uses[store->buffer].first_writer = position;
    }
    plan->statistics.counts[STAT_SCATTER]++;
}

/* True if all that the thunk reads is complete after this position, and has at most so many
 * readers. */
static bool can_follow(const struct buffer_uses *uses, const struct thunk *thunk, int position,
                       int most_readers) {
    FOR_EACH(const struct access *, read, thunk->nest.accesses) {
        if (read->writes || read->buffer < 0)
            continue;

        const struct buffer_uses *own = &uses[read->buffer];
        if (own->writer_count > 1 || (own->writer_count == 1 && own->first_writer > position) ||
            own->readers.count > most_readers)
            return false;
    }
    return true;
}

/* Returns the position of the copy that starts a scatter's result, if the two can run straight
 * after `writer`. Otherwise returns -1. The copy must be the only reader of its source, so that the
 * update can still be in place. */
static int find_hoistable_copy(const dotrt_plan *plan, const struct buffer_uses *uses, int position,
                               int writer) {
    const struct thunk *scatter = plan->root.members.items[position];
    const struct buffer_uses *updated = &uses[thunk_access(scatter, SCATTER_TO)->buffer];
    int start = updated->first_writer;
    const struct thunk *copy = plan->root.members.items[start];

    bool can = updated->writer_count == 2 && writer < start && start < position &&
               copy->kind == THUNK_EXPRESSION && can_follow(uses, copy, writer, 1) &&
               can_follow(uses, scatter, writer, INT32_MAX);
    return can ? start : -1;
}

struct followers {
    LIST(struct thunk *) thunks;
};

/* A group cannot move down to a scatter past the readers of its other results, as the projections
 * of Q, K and V cannot to the update of V's cache. So such a scatter first moves up to the group.
 */
static void hoist_scatters(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct thunk **thunks = plan->root.members.items;
    const struct buffer_uses *uses = find_buffer_uses(planner);
    struct followers *followers =
        NEW_ARRAY(planner->scratch, struct followers, plan->root.members.count);
    struct thunk root = {THUNK_SEQUENCE};
    bool *has_moved = NEW_ARRAY(planner->scratch, bool, plan->root.members.count);

    for (int position = 0; position < plan->root.members.count; position++) {
        struct indexed_move move;
        int writer = thunks[position]->kind == THUNK_SCATTER &&
                             describe_move(planner->scratch, thunks[position], &move)
                         ? writer_of_updates(plan, uses, &move)
                         : -1;
        int copy = writer >= 0 && thunks[writer]->kind == THUNK_GROUP
                       ? find_hoistable_copy(plan, uses, position, writer)
                       : -1;
        if (copy < 0)
            continue;

        APPEND(planner->scratch, &followers[writer].thunks, thunks[copy]);
        APPEND(planner->scratch, &followers[writer].thunks, thunks[position]);
        has_moved[copy] = has_moved[position] = true;
    }

    for (int position = 0; position < plan->root.members.count; position++) {
        if (!has_moved[position])
            APPEND(&plan->arena, &root.members, thunks[position]);
        for (int i = 0; i < followers[position].thunks.count; i++)
            APPEND(&plan->arena, &root.members, followers[position].thunks.items[i]);
    }
    plan->root = root;
}

static void fuse_moves(struct planner *planner, bool fuses_writes) {
    dotrt_plan *plan = planner->plan;
    struct lookups lookups = {planner, &plan->arena, NULL, plan->root.members.items};

    for (int position = 0; position < plan->root.members.count; position++) {
        struct indexed_move move;
        if (!lookups.thunks[position] ||
            !describe_move(planner->scratch, lookups.thunks[position], &move) ||
            (move.window == INDEXED_TO) != fuses_writes)
            continue;

        if (!lookups.uses)
            lookups.uses = find_buffer_uses(planner);
        (fuses_writes ? try_to_fuse_scatter : try_to_fuse_gather)(&lookups, position, &move);
    }

    compact_root(plan);
}

dotrt_error *fuse_lookups(struct planner *planner) {
    if (planner->generates) {
        fuse_moves(planner, false);
        hoist_scatters(planner);
        fuse_moves(planner, true);
    }
    return NULL;
}
