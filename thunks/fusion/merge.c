/* The pass `merge`: multi-output fusion. Expressions that pass over the same array in the same
 * order become one, so that the array is read once. Examples are two sums of the same columns, or a
 * row's statistics and the values computed from them. `fuse` misses these, since it only moves a
 * thunk with one result into a reader of that result. */
#include <math.h>

#include "base/numbers.h"
#include "thunks/fusion/kernels.h"

enum {
    RECENT_WALKERS = 4, /* an expression is tried with this many recent users of each buffer */
    MAX_HOIST_DISTANCE = 64,
};

/* A ring of the latest expressions that passed over the whole of one buffer. */
struct walkers {
    int positions[RECENT_WALKERS];
    int count;
};

struct merging {
    const struct planner *planner;
    const struct buffer_uses *uses; /* in terms of the positions before this pass */
    struct thunk **thunks;
    int *homes;              /* by position: the position that its thunk has moved to */
    struct walkers *walkers; /* by buffer */
};

static int home_of(const struct merging *merging, int position) {
    while (merging->homes[position] != position)
        position = merging->homes[position];
    return position;
}

/* ---- Where the merged thunk can go ----------------------------------------------------------- */

/* Counts the reads of a buffer at positions after `first`, up to and including `last`. */
static int reads_within(const struct merging *merging, int buffer, int first, int last) {
    const struct buffer_uses *uses = &merging->uses[buffer];
    int count = 0;

    for (int i = 0; i < uses->readers.count; i++) {
        int reader = home_of(merging, uses->readers.items[i]);
        count += reader > first && reader <= last;
    }
    return count;
}

/* True if the earlier thunk can move down to the later one's position. */
static bool can_sink(const struct merging *merging, int earlier, int later) {
    const struct thunk *thunk = merging->thunks[earlier];

    FOR_EACH(const struct access *, store, thunk->nest.accesses) {
        if (store->writes && reads_within(merging, store->buffer, earlier, later - 1) > 0)
            return false;
    }
    return true;
}

/* Hoisting a thunk keeps its result alive for longer. That is allowed only past thunks that
 * together move fewer bytes than the result has. */
static bool hoists_past_little(const struct merging *merging, int earlier, int later) {
    const struct thunk *thunk = merging->thunks[later];
    double room = INFINITY;

    FOR_EACH_INDEXED(i, const struct access *, store, thunk->nest.accesses) {
        if (store->writes && access_is_complete(&thunk->nest, store) &&
            buffer_is_in_arena(plan_buffer(merging->planner->plan, store->buffer)))
            room = fmin(room, thunk_access_bytes(thunk, i));
    }

    for (int position = earlier + 1; position < later; position++)
        room -= merging->thunks[position] ? thunk_bytes(merging->thunks[position]) : 0;
    return room > 0;
}

/* True if the later thunk can move up to the earlier one's position. */
static bool can_hoist(const struct merging *merging, int earlier, int later) {
    const struct thunk *thunk = merging->thunks[later];
    if (later - earlier > MAX_HOIST_DISTANCE || !hoists_past_little(merging, earlier, later))
        return false;

    FOR_EACH(const struct access *, read, thunk->nest.accesses) {
        if (read->writes || read->buffer < 0 || merging->uses[read->buffer].writer_count == 0)
            continue;

        const struct buffer_uses *uses = &merging->uses[read->buffer];
        if (uses->writer_count > 1 || home_of(merging, uses->first_writer) > earlier)
            return false;
    }
    return true;
}

/* ---- Joining --------------------------------------------------------------------------------- */

/* Returns the thunk's only access to a buffer if that access is not broadcast, or else -1. */
static int whole_walk(const struct thunk *thunk, int buffer) {
    int access = nest_sole_access(&thunk->nest, buffer);
    return access >= 0 && access_is_complete(&thunk->nest, thunk_access(thunk, access)) ? access
                                                                                        : -1;
}

static int64_t point_count(const struct thunk *thunk) {
    return nest_size(&thunk->nest, ROLE_OUTER) * nest_size(&thunk->nest, ROLE_ROW);
}

static bool has_same_rows(const struct nest *base, const struct nest *added,
                          const struct match *match) {
    for (int axis = 0; axis < base->rank; axis++) {
        if (match->partners[axis] < 0 || base->roles[axis] != added->roles[match->partners[axis]])
            return false;
    }
    return true;
}

/* A quick test, before the costlier matching of axes. */
static bool may_line_up(const struct thunk *a, const struct thunk *b, int buffer) {
    int reductions = expression_count(&a->expression, NODE_REDUCE) +
                     expression_count(&b->expression, NODE_REDUCE);

    return whole_walk(a, buffer) >= 0 && whole_walk(b, buffer) >= 0 &&
           point_count(a) == point_count(b) && reductions <= MAX_REDUCTIONS;
}

/* Returns the merged expression, or NULL if the axes do not line up. If one of the two thunks
 * reduces, the merged thunk has the axes of that one. */
static struct thunk *join_over(const struct merging *merging, int earlier, int later, int buffer) {
    struct arena *arena = &merging->planner->plan->arena;
    bool later_is_base = nest_has_row(&merging->thunks[later]->nest);
    const struct thunk *base = merging->thunks[later_is_base ? later : earlier];
    const struct thunk *added = merging->thunks[later_is_base ? earlier : later];

    struct thunk *joined = begin_splice(arena, base, added);
    struct match match;
    if (!joined ||
        !nest_match(&joined->nest, whole_walk(base, buffer), &added->nest,
                    whole_walk(added, buffer), &match) ||
        !match_is_one_to_one(&match, &joined->nest, &added->nest) ||
        (nest_has_row(&added->nest) && !has_same_rows(&joined->nest, &added->nest, &match)))
        return NULL;

    bool keeps[MAX_ACCESSES];
    splice_nodes(arena, joined, added, &match);

    FOR_EACH_INDEXED(i, const struct access *, store, joined->nest.accesses) {
        keeps[i] = store->writes &&
                   (!buffer_can_vanish(plan_buffer(merging->planner->plan, store->buffer)) ||
                    reads_within(merging, store->buffer, earlier, later - 1) > 0 ||
                    reads_within(merging, store->buffer, later, INT32_MAX) > 0);
    }
    if (!bypass_stores(arena, joined, keeps))
        return NULL;

    expression_order(arena, &joined->expression, &joined->nest);
    nest_fold(&joined->nest);
    return joined;
}

static bool try_to_merge(struct merging *merging, int earlier, int later, int buffer) {
    const struct planner *planner = merging->planner;
    const struct thunk *first = merging->thunks[earlier], *second = merging->thunks[later];
    if (!may_line_up(first, second, buffer))
        return false;

    int home = can_hoist(merging, earlier, later) ? earlier : later;
    if (home == later && !can_sink(merging, earlier, later))
        return false;

    struct thunk *joined = join_over(merging, earlier, later, buffer);
    if (!joined || best_seconds(planner, joined) >=
                       best_seconds(planner, first) + best_seconds(planner, second))
        return false;

    merging->thunks[earlier] = merging->thunks[later] = NULL;
    merging->thunks[home] = joined;
    merging->homes[earlier] = merging->homes[later] = home;
    planner->plan->statistics.counts[STAT_MERGED]++;
    return true;
}

/* Returns true if the thunk was merged with an earlier one. The result may then merge again. */
static bool find_partner(struct merging *merging, int position) {
    const struct thunk *thunk = merging->thunks[position];

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int buffer = thunk_access(thunk, i)->buffer;
        const struct walkers *walkers = buffer >= 0 ? &merging->walkers[buffer] : NULL;

        for (int j = 0; walkers && j < walkers->count && j < RECENT_WALKERS; j++) {
            int partner = home_of(merging, walkers->positions[j]);
            if (partner < position && try_to_merge(merging, partner, position, buffer))
                return true;
        }
    }
    return false;
}

static void note_walks(struct merging *merging, int position) {
    const struct thunk *thunk = merging->thunks[position];

    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->buffer < 0 || !access_is_complete(&thunk->nest, access))
            continue;

        struct walkers *walkers = &merging->walkers[access->buffer];
        walkers->positions[walkers->count++ % RECENT_WALKERS] = position;
    }
}

/* ---- The pass -------------------------------------------------------------------------------- */

/* True for the second kernel of a split reduction, which reduces the first kernel's partial
 * results. */
static bool finishes_reduction(const struct buffer_uses *uses, struct thunk *const *thunks,
                               const struct thunk *thunk) {
    if (thunk->kind != THUNK_EXPRESSION || !nest_has_row(&thunk->nest) ||
        !writes_alone(uses, thunk))
        return false;

    FOR_EACH(const struct access *, read, thunk->nest.accesses) {
        int writer = sole_writer(uses, read);
        if (writer >= 0 && access_is_complete(&thunk->nest, read) &&
            thunks[writer]->kind == THUNK_EXPRESSION && nest_has_row(&thunks[writer]->nest) &&
            point_count(thunk) <= nest_size(&thunks[writer]->nest, ROLE_OUTER))
            return true;
    }
    return false;
}

/* Such a kernel would keep the first from sinking to a partner. So it waits behind the expressions
 * that follow it, as far as its readers allow. */
static void delay_second_kernels(const struct planner *planner) {
    const struct buffer_uses *uses = find_buffer_uses(planner);
    int count = planner->plan->root.members.count, placed = 0;
    struct thunk **thunks = planner->plan->root.members.items;
    struct thunk **before = arena_copy(planner->scratch, thunks, count, sizeof(struct thunk *));
    LIST(struct thunk *) waiting = {0};
    int first_reader = INT32_MAX; /* of the waiting thunks */

    for (int position = 0; position <= count; position++) {
        struct thunk *thunk = position < count ? before[position] : NULL;

        if (!thunk || thunk->kind != THUNK_EXPRESSION || position >= first_reader) {
            FOR_EACH_VALUE(struct thunk *, delayed, waiting) {
                thunks[placed++] = delayed;
            }
            waiting.count = 0;
            first_reader = INT32_MAX;
        }

        if (thunk && finishes_reduction(uses, before, thunk)) {
            APPEND(planner->scratch, &waiting, thunk);
            first_reader = (int)min64(first_reader, latest_position(uses, thunk));
        } else if (thunk) {
            thunks[placed++] = thunk;
        }
    }
}

/* A merge keeps all its results alive at once. */
dotrt_error *merge_expressions(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (plan_is_short_of_memory(plan))
        return NULL;

    delay_second_kernels(planner);
    struct merging merging = {planner, find_buffer_uses(planner), plan->root.members.items,
                              NEW_ARRAY(planner->scratch, int, plan->root.members.count),
                              NEW_ARRAY(planner->scratch, struct walkers, plan->buffers.count)};
    for (int position = 0; position < plan->root.members.count; position++)
        merging.homes[position] = position;

    for (int position = 0; position < plan->root.members.count; position++) {
        const struct thunk *thunk = merging.thunks[position];
        if (thunk->kind != THUNK_EXPRESSION || plan_packs(plan, thunk) ||
            !writes_alone(merging.uses, thunk))
            continue;

        note_walks(&merging, position);
        while (find_partner(&merging, home_of(&merging, position))) {
        }
    }

    compact_root(plan);
    return NULL;
}
