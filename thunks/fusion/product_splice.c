/* Splices prologues, epilogues and second dots into products. */
#include "thunks/fusion/splice.h"

#include "thunks/product.h"

struct thunk *product_with_prologue(struct arena *arena, const struct thunk *product, int access,
                                    const struct thunk *expression) {
    struct thunk *joined = splice_producer(arena, product, access, expression);
    if (joined)
        product_finish(arena, joined);
    return joined;
}

static bool covers_each_once(const struct thunk *product, const struct thunk *expression,
                             int access) {
    const struct nest *nest = &product->nest;
    const struct access *read = thunk_access(expression, access);
    symint points = product->ragged_role == ROLE_K ? nest_extent(nest, ROLE_GROUP) : sym(1);
    for (enum role role = ROLE_BATCH; role <= ROLE_N; role++)
        points = sym_multiply(points, nest_extent(nest, role));

    return access_is_complete(&expression->nest, read) &&
           sym_equal(access_extent(&expression->nest, read), points);
}

struct thunk *product_with_epilogue(struct arena *arena, const struct thunk *product,
                                    const bool *keeps, const struct thunk *expression, int access) {
    int store = find_store(product, thunk_access(expression, access)->buffer);
    struct thunk *joined = begin_splice(arena, product, expression);
    struct match match;

    if (!joined || !covers_each_once(product, expression, access) ||
        !nest_match(&joined->nest, product->expression.nodes.items[store].access, &expression->nest,
                    access, &match))
        return NULL;

    splice_nodes(arena, joined, expression, &match);
    if (!bypass_stores(arena, joined, keeps))
        return NULL;

    product_finish(arena, joined);
    return joined;
}

struct thunk *product_with_one_store(struct arena *arena, const struct thunk *product, int buffer) {
    struct thunk *copy = thunk_clone(arena, product);
    expression_unshare(arena, &copy->expression);

    FOR_EACH(struct node *, node, copy->expression.nodes) {
        if (node->kind == NODE_STORE && thunk_access(copy, node->access)->buffer != buffer)
            drop_store(node);
    }

    product_finish(arena, copy);
    return copy;
}

struct thunk *product_pair(struct arena *arena, const struct thunk *a, const struct thunk *b) {
    struct dots own = product_dots(a), other = product_dots(b);
    if (own.count + other.count > MAX_DOTS || own.accumulator != other.accumulator ||
        own.allows_tf32 != other.allows_tf32 || own.allows_fp8 != other.allows_fp8 ||
        own.bf16_products != other.bf16_products || a->ragged_role != b->ragged_role ||
        !nest_same_axes(&a->nest, &b->nest))
        return NULL;

    struct thunk *pair = begin_splice(arena, a, b);
    if (!pair)
        return NULL;

    splice_nodes(arena, pair, b, NULL);
    expression_order_in_place(arena, &pair->expression, &pair->nest);

    struct dots dots = product_dots(pair);
    const int *first = pair->expression.nodes.items[dots.nodes[0]].operands;
    const int *second = pair->expression.nodes.items[dots.nodes[dots.count - 1]].operands;
    if (first[ACCESS_LHS] == second[ACCESS_LHS] && first[GROUP_SIZES] == second[GROUP_SIZES])
        return pair;
    if (first[ACCESS_RHS] != second[ACCESS_RHS] || product_is_ragged(pair))
        return NULL;

    product_swap(arena, pair);
    return pair;
}

struct thunk *product_pair_halves(struct arena *arena, const struct thunk *product) {
    const struct nest *nest = &product->nest;
    int axis = nest_find(nest, ROLE_N);
    symint half;

    while (axis > 0 && nest->roles[axis - 1] == ROLE_N)
        axis--;
    if (axis < 0 || !sym_divides(sym(2), nest->extents[axis], &half))
        return NULL;

    return product_pair(arena, thunk_cut(arena, product, axis, sym(0), half),
                        thunk_cut(arena, product, axis, half, half));
}
