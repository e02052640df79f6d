/* Lines up the axes of an attention's members. */
#include "thunks/fusion/attention.h"

#include "base/numbers.h"
#include "thunks/masks.h"
#include "thunks/pack_operand.h"

static void sort_by(struct keyed_access scores) {
    const enum role roles[] = {ROLE_BATCH, ROLE_M, scores.keys};

    for (int i = 0; i < COUNT_OF(roles); i++)
        nest_sort(scores.nest, roles[i], scores.access);
    nest_fold(scores.nest);
}

static symint stride_of(struct keyed_access scores, int axis) {
    return scores.nest->accesses.items[scores.access].strides[axis];
}

/* Returns the part of an axis whose strides lie from `low` up to `high`, after splitting the axis
 * if need be, or -1 if there is no such part. The axis has the given stride. */
static int cut_between(struct nest *nest, int axis, symint stride, symint low, symint high) {
    symint inner;

    if (sym_divides(stride, low, &inner) && !sym_is(inner, 1)) {
        if (sym_divides(nest->extents[axis], inner, NULL) || !nest_split(nest, axis, inner))
            return -1;
        stride = sym_multiply(stride, inner);
    }

    if (!sym_divides(low, stride, NULL) || !sym_divides(stride, high, &inner) || sym_is(inner, 1))
        return -1;
    if (sym_divides(nest->extents[axis], inner, NULL))
        return axis;
    return nest_split(nest, axis, inner) ? axis + 1 : -1;
}

/* Heads that share one matrix may be rows or columns of one member, and a batch of the other. They
 * become a batch of both, until make_attention finds which heads share all matrices. */
static void adopt_batches(struct keyed_access own, struct keyed_access other) {
    for (int theirs = 0; theirs <= nest_find(other.nest, ROLE_BATCH); theirs++) {
        symint low = stride_of(other, theirs);
        symint high = sym_multiply(low, other.nest->extents[theirs]);

        for (int axis = 0; axis < own.nest->rank; axis++) {
            enum role role = own.nest->roles[axis];
            int shared = role == ROLE_M || (role == ROLE_N && own.keys == ROLE_N)
                             ? cut_between(own.nest, axis, stride_of(own, axis), low, high)
                             : -1;
            if (shared >= 0) {
                own.nest->roles[shared] = ROLE_BATCH;
                nest_move_axis(own.nest, shared, 0);
            }
        }
    }
    sort_by(own);
}

/* Orders the axes of one role as the reader has them. */
static void adopt_order(struct keyed_access own, enum role role, struct keyed_access reader) {
    enum role readers = role == own.keys ? reader.keys : role;
    int placed = 0;

    for (int theirs = 0; theirs <= nest_find(reader.nest, readers); theirs++) {
        symint low = stride_of(reader, theirs);
        symint high = sym_multiply(low, reader.nest->extents[theirs]);
        if (reader.nest->roles[theirs] != readers)
            continue;

        for (int axis = 0; axis <= nest_find(own.nest, role) - placed; axis++) {
            int part = own.nest->roles[axis] == role
                           ? cut_between(own.nest, axis, stride_of(own, axis), low, high)
                           : -1;
            if (part >= 0) {
                nest_move_axis(own.nest, part, nest_find(own.nest, role));
                placed++;
                axis = part - 1;
            }
        }
    }
}

int orient_scores(struct arena *arena, struct thunk *scores, struct keyed_access reader) {
    int buffer = reader.nest->accesses.items[reader.access].buffer;

    for (int turn = 0; turn < 2; turn++) {
        int store = nest_sole_access(&scores->nest, buffer);
        if (store < 0)
            return -1;

        struct keyed_access own = {&scores->nest, store, ROLE_N};
        adopt_batches(own, reader);
        adopt_order(own, ROLE_N, reader);
        if (access_same_order(&scores->nest, store, ROLE_N, reader.nest, reader.access,
                              reader.keys))
            return store;
        product_swap(arena, scores);
    }
    return -1;
}

int orient_pv(struct arena *arena, struct thunk *pv, int buffer) {
    int weights = nest_sole_access(&pv->nest, buffer);
    if (weights >= 0 && product_multiplies(pv, weights, ACCESS_RHS)) {
        product_swap(arena, pv);
        weights = nest_sole_access(&pv->nest, buffer);
    }

    const struct node *nodes = pv->expression.nodes.items;
    const struct node *left = &nodes[nodes[product_dots(pv).nodes[0]].operands[ACCESS_LHS]];
    if (node_applies(left, OP_CONVERT) && nodes[left->operands[0]].type == DOTRT_F32)
        left = &nodes[left->operands[0]];
    if (left->kind != NODE_LOAD || left->access != weights ||
        product_multiplies(pv, weights, ACCESS_RHS) ||
        product_multiplies(pv, weights, ACCESS_RESULT))
        return -1;

    sort_by((struct keyed_access){&pv->nest, weights, ROLE_K});
    return weights;
}

bool pass_on_chip(struct thunk *scores, int store, struct keyed_access reader) {
    struct keyed_access writer = {&scores->nest, store, ROLE_N};
    struct access *read = &reader.nest->accesses.items[reader.access];
    const struct nest *own = &scores->nest;

    /* A reader that is a scorer is already lined up with P·V. */
    adopt_batches(writer, reader);
    if (reader.keys == ROLE_K)
        adopt_batches(reader, writer);

    adopt_order(writer, ROLE_BATCH, reader);
    adopt_order(writer, ROLE_M, reader);
    adopt_order(writer, ROLE_N, reader);

    if (!sym_equal(thunk_access(scores, store)->offset, read->offset) ||
        !access_same_order(own, store, ROLE_BATCH, reader.nest, reader.access, ROLE_BATCH) ||
        !access_same_order(own, store, ROLE_M, reader.nest, reader.access, ROLE_M) ||
        !access_same_order(own, store, ROLE_N, reader.nest, reader.access, reader.keys))
        return false;

    thunk_access(scores, store)->buffer = read->buffer = ON_CHIP_BUFFER;
    return true;
}

/* ---- Grouped heads --------------------------------------------------------------------------- */

/* The members count through a role's positions in the same order, but may factor them into other
 * axes. An axis is therefore known by its extent, and by the positions that one of its steps
 * spans. */
struct factor {
    enum role role;
    symint span, extent;
};

static struct factor factor_of(const struct nest *nest, int axis) {
    struct factor factor = {nest->roles[axis], sym(1), nest->extents[axis]};

    while (++axis < nest->rank && nest->roles[axis] == factor.role)
        factor.span = sym_multiply(factor.span, nest->extents[axis]);
    return factor;
}

/* Returns the nest's axis for the factor, after splitting an axis if need be, or -1. */
static int isolate(struct nest *nest, struct factor wanted) {
    symint end = sym_multiply(wanted.span, wanted.extent);

    for (int axis = nest_find(nest, wanted.role); axis >= 0 && nest->roles[axis] == wanted.role;
         axis--) {
        int part = cut_between(nest, axis, factor_of(nest, axis).span, wanted.span, end);
        if (part >= 0)
            return sym_equal(nest->extents[part], wanted.extent) ? part : -1;
    }
    return -1;
}

/* Makes the factor the innermost axis of the batch or of m in every member. Only a factor that
 * shares the keys can go to m. */
static bool move_innermost(struct thunk *const *members, int count, struct factor factor,
                           enum role role) {
    int axes[MAX_SCORERS + 1];

    for (int i = 0; i < count; i++) {
        axes[i] = isolate(&members[i]->nest, factor);
        if (axes[i] < 0 || (role == ROLE_M && operand_moves_along(members[i], ACCESS_RHS, axes[i])))
            return false;
    }

    for (int i = 0; i < count; i++) {
        struct nest *nest = &members[i]->nest;
        int place = (int)max64(nest_find(nest, ROLE_BATCH), nest_find(nest, role));

        nest->roles[axes[i]] = role;
        nest_move_axis(nest, axes[i], place);
    }
    return true;
}

/* In the gradients of grouped keys and values, the heads of a group share the rows' operand. They
 * become neighbours in the batch, which then has the same order in both gradients. */
static void order_batch(struct thunk *const *members, int count) {
    const struct nest *scores = &members[0]->nest;

    for (int axis = 0; axis < nest_find(scores, ROLE_BATCH); axis++) {
        if (!operand_moves_along(members[0], ACCESS_LHS, axis)) {
            move_innermost(members, count, factor_of(scores, axis), ROLE_BATCH);
            return;
        }
    }
}

/* Masks compare positions, which are integers. */
static bool positions_move_along(const struct nest *nest, int axis) {
    FOR_EACH(const struct access *, access, nest->accesses) {
        if (type_is_exact(access->type) && access_moves_along_axis(nest, access, axis))
            return true;
    }
    return false;
}

/* Heads go inside the queries, so that a tile has few positions, and so a short range of keys. */
static void order_rows(struct thunk *const *members, int count, const struct nest *scores) {
    for (int axis = 0; axis < nest_find(scores, ROLE_M); axis++) {
        if (scores->roles[axis] == ROLE_M && !positions_move_along(scores, axis) &&
            positions_move_along(scores, nest_find(scores, ROLE_M)) &&
            move_innermost(members, count, factor_of(scores, axis), ROLE_M))
            axis = -1;
    }
}

struct thunk *make_attention(struct arena *arena, struct thunk *const *members, int count) {
    const struct nest *pv = &members[count - 1]->nest;

    for (int i = 0; i + 1 < count; i++)
        order_rows(members, count, &members[i]->nest);

    for (int axis = nest_find(pv, ROLE_BATCH); axis >= 0; axis--) {
        if (!operand_moves_along(members[count - 1], ACCESS_RHS, axis))
            move_innermost(members, count, factor_of(pv, axis), ROLE_M);
    }

    order_batch(members, count);
    for (int i = 0; i < count; i++)
        nest_fold(&members[i]->nest);
    return gather_members(arena, THUNK_ATTENTION, members, count);
}
