/* The pass `share-scores`: joins two attentions that recompute the same scores, as the gradients of
 * the keys and of the values do. The one with two scorers takes in the other. Its last scorer then
 * has a second result, which a second P·V multiplies, so Q·Kᵀ and its exp run once for both. */
#include "thunks/fusion/attention.h"

#include "thunks/masks.h"

static const enum role roles[] = {ROLE_BATCH, ROLE_M, ROLE_N, ROLE_K};

/* ---- Finding one scorer's value in another --------------------------------------------------- */

struct scorer_pair {
    const struct thunk *first, *second;
    short equals[MAX_NODES]; /* by node of `first`: one more than an equal node of `second` */
};

static bool same_elements(const struct scorer_pair *pair, int first, int second) {
    const struct access *a = thunk_access(pair->first, first);
    const struct access *b = thunk_access(pair->second, second);
    bool same = a->buffer == b->buffer && a->type == b->type && sym_equal(a->offset, b->offset);

    for (int i = 0; same && i < COUNT_OF(roles); i++)
        same = access_same_order(&pair->first->nest, first, roles[i], &pair->second->nest, second,
                                 roles[i]);
    return same;
}

static bool same_value(struct scorer_pair *pair, int first, int second) {
    const struct node *a = &pair->first->expression.nodes.items[first];
    struct node b = pair->second->expression.nodes.items[second];
    if (pair->equals[first] == second + 1)
        return true;
    if (a->kind != b.kind || a->op != b.op || a->operand_count != b.operand_count ||
        (a->kind == NODE_LOAD && !same_elements(pair, a->access, b.access)))
        return false;

    for (int i = 0; i < a->operand_count; i++) {
        if (!same_value(pair, a->operands[i], b.operands[i]))
            return false;
        b.operands[i] = a->operands[i];
    }

    b.access = a->access;
    if (!node_equal(a, &b))
        return false;

    pair->equals[first] = (short)(second + 1);
    return true;
}

/* Returns the node of `other` that computes the same as this node of `scorer`, or -1. */
static int find_equal(const struct thunk *scorer, int node, const struct thunk *other) {
    struct scorer_pair pair = {scorer, other};

    for (int i = 0; i < COUNT_OF(roles); i++) {
        if (!sym_equal(nest_extent(&scorer->nest, roles[i]), nest_extent(&other->nest, roles[i])))
            return -1;
    }

    for (int i = 0; i < other->expression.nodes.count; i++) {
        if (same_value(&pair, node, i))
            return i;
    }
    return -1;
}

/* A node of the other attention's scorer, and a node of the last scorer that has its value. */
struct shared_value {
    int theirs, ours;
};

/* The last scorer has two sources of scores: its own dot, and what the earlier scorer passes on. */
static struct shared_value find_shared(const struct thunk *earlier, const struct thunk *last,
                                       const struct thunk *other) {
    int passed = earlier->expression.nodes.items[find_store(earlier, ON_CHIP_BUFFER)].operands[0];

    FOR_EACH_INDEXED(i, const struct node *, node, last->expression.nodes) {
        int theirs = node->kind == NODE_DOT ? find_equal(last, i, other)
                     : node->kind == NODE_LOAD && is_on_chip(last, node)
                         ? find_equal(earlier, passed, other)
                         : -1;
        if (theirs >= 0)
            return (struct shared_value){theirs, i};
    }
    return (struct shared_value){-1};
}

/* ---- Joining --------------------------------------------------------------------------------- */

/* Adds an access that numbers the scores in the order in which a kernel visits them. */
static int add_positions(struct arena *arena, struct nest *nest) {
    struct access access = {INDEX_BUFFER, DOTRT_S64};

    access_make_dense(nest, ~(1u << ROLE_K), &access);
    APPEND(arena, &nest->accesses, access);
    return nest->accesses.count - 1;
}

/* Returns a copy of `scorer` that also computes the weights of `other`. Returns NULL if those
 * weights still need their own dot. */
static struct thunk *with_second_weights(struct arena *arena, const struct thunk *scorer,
                                         const struct thunk *other, struct shared_value shared) {
    struct thunk *own = thunk_clone(arena, scorer), *added = thunk_clone(arena, other);
    int own_positions = add_positions(arena, &own->nest);
    int added_positions = add_positions(arena, &added->nest);
    struct thunk *joined = begin_splice(arena, own, added);
    struct match match;
    if (!joined || !nest_match(&joined->nest, own_positions, &added->nest, added_positions, &match))
        return NULL;

    splice_nodes(arena, joined, added, &match);
    struct node *theirs =
        &joined->expression.nodes.items[scorer->expression.nodes.count + shared.theirs];
    *theirs = (struct node){NODE_APPLY, OP_COPY, theirs->type, {shared.ours}, .operand_count = 1};

    expression_order_in_place(arena, &joined->expression, &joined->nest);
    nest_fold(&joined->nest);
    return expression_count(&joined->expression, NODE_DOT) == 1 ? joined : NULL;
}

static struct thunk *join(struct arena *arena, const struct thunk *keys,
                          const struct thunk *values) {
    struct thunk *const *own = keys->members.items, *const *other = values->members.items;
    struct shared_value shared = find_shared(own[0], own[1], other[0]);
    struct thunk *scorer =
        shared.theirs >= 0 ? with_second_weights(arena, own[1], other[0], shared) : NULL;
    if (!scorer)
        return NULL;

    struct thunk *whole =
        gather_members(arena, THUNK_ATTENTION, (struct thunk *[]){own[0], scorer, own[2], other[1]},
                       MAX_ATTENTION_MEMBERS);
    whole->source = keys->source;
    return whole;
}

/* ---- The pass -------------------------------------------------------------------------------- */

struct followers {
    LIST(int) positions;
};

static bool recomputes(const struct thunk *thunk, int scorers) {
    return thunk && thunk->kind == THUNK_ATTENTION && !thunk->softmax.exists &&
           thunk->members.count == scorers + 1;
}

/* True if a thunk can move to the position `last`. Its readers up to there must then move behind
 * it, as the sum over grouped heads does, and `followers` gets their positions. */
static bool can_sink(const struct planner *planner, const struct buffer_uses *uses, int first,
                     int last, struct followers *followers) {
    struct thunk *const *thunks = planner->plan->root.members.items;

    FOR_EACH(const struct access *, store, thunks[first]->nest.accesses) {
        if (store->writes && uses[store->buffer].has_ordered_writers)
            return false;

        for (int i = 0; store->writes && i < uses[store->buffer].readers.count; i++) {
            int reader = uses[store->buffer].readers.items[i];
            if (reader > last)
                break;
            if (!thunks[reader] || thunks[reader]->kind != THUNK_EXPRESSION ||
                latest_position(uses, thunks[reader]) <= last)
                return false;
            APPEND(planner->scratch, &followers->positions, reader);
        }
    }
    return true;
}

/* Joins the thunks at two positions. The later one gets a sequence of the result and its followers.
 */
static bool try_to_join(const struct planner *planner, const struct buffer_uses *uses, int keys,
                        int values) {
    struct arena *arena = &planner->plan->arena;
    struct thunk **thunks = planner->plan->root.members.items;
    int first = keys < values ? keys : values, last = keys + values - first;
    struct followers followers = {0};
    if (!recomputes(thunks[values], 1) || !can_sink(planner, uses, first, last, &followers))
        return false;

    struct thunk *whole = join(arena, thunks[keys], thunks[values]);
    if (!whole ||
        !estimate_fusion(planner, whole, (struct thunk *[]){thunks[first], thunks[last]}, 2))
        return false;

    thunks[first] = NULL;
    thunks[last] = thunk_new(arena, THUNK_SEQUENCE, whole->source);
    APPEND(arena, &thunks[last]->members, whole);

    FOR_EACH_VALUE(int, reader, followers.positions) {
        if (thunks[reader])
            APPEND(arena, &thunks[last]->members, thunks[reader]);
        thunks[reader] = NULL;
    }
    return true;
}

/* A partner reads the same operands as one of the scorers. */
static void join_partner(const struct planner *planner, const struct buffer_uses *uses,
                         int position) {
    const struct thunk *thunk = planner->plan->root.members.items[position];

    for (int i = 0; i < MAX_SCORERS; i++) {
        const struct thunk *scorer = thunk->members.items[i];
        bool marks[MAX_NODES];
        product_mark(scorer, ACCESS_LHS, marks);
        int lead = product_lead_access(scorer, marks);
        int buffer = lead >= 0 ? thunk_access(scorer, lead)->buffer : -1;

        for (int j = 0; buffer >= 0 && j < uses[buffer].readers.count; j++) {
            if (try_to_join(planner, uses, position, uses[buffer].readers.items[j]))
                return;
        }
    }
}

dotrt_error *share_scores(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (plan->statistics.counts[STAT_RECOMPUTED] == 0)
        return NULL;

    const struct buffer_uses *uses = find_buffer_uses(planner);
    for (int position = 0; position < plan->root.members.count; position++) {
        if (recomputes(plan->root.members.items[position], MAX_SCORERS))
            join_partner(planner, uses, position);
    }

    struct thunk root = {THUNK_SEQUENCE};
    FOR_EACH(struct thunk **, thunk, plan->root.members) {
        bool is_sequence = *thunk && (*thunk)->kind == THUNK_SEQUENCE;

        for (int i = 0; *thunk && i < (is_sequence ? (*thunk)->members.count : 1); i++)
            APPEND(&plan->arena, &root.members, is_sequence ? (*thunk)->members.items[i] : *thunk);
    }
    plan->root = root;
    return NULL;
}
