/* Products that take in their neighbours. */
#include "thunks/product.h"

#include <string.h>

#include "layout/match.h"

static struct thunk *copy_with_nodes(struct arena *arena, const struct thunk *product) {
    const struct expression *own = &product->expression;
    struct thunk *copy = thunk_clone(arena, product);

    copy->expression.nodes.capacity = own->nodes.count;
    copy->expression.nodes.items =
        arena_copy(arena, own->nodes.items, own->nodes.count, sizeof(struct node));
    return copy;
}

/* A product with room for the other's nodes and accesses; NULL if they would be too many. */
static struct thunk *begin_join(struct arena *arena, const struct thunk *product,
                                const struct thunk *other) {
    const struct expression *own = &product->expression;
    if (own->nodes.count + other->expression.nodes.count >= MAX_NODES ||
        product->nest.accesses.count + other->nest.accesses.count > MAX_ACCESSES)
        return NULL;

    struct thunk *joined = copy_with_nodes(arena, product);
    thunk_take_names(arena, joined, other);
    return joined;
}

/* Appends the other's nodes and accesses. Without a match, both have the same axes. */
static void append(struct arena *arena, struct thunk *joined, const struct thunk *other,
                   const struct match *match) {
    int first_node = joined->expression.nodes.count, first_access = joined->nest.accesses.count;

    for (int i = 0; i < other->nest.accesses.count; i++) {
        struct access access =
            match ? match_access(match, &joined->nest, &other->nest, i) : *thunk_access(other, i);
        APPEND(arena, &joined->nest.accesses, access);
    }

    for (int i = 0; i < other->expression.nodes.count; i++) {
        struct node node = other->expression.nodes.items[i];
        for (int j = 0; j < node.operand_count; j++)
            node.operands[j] += first_node;
        if (node.kind == NODE_LOAD || node.kind == NODE_STORE)
            node.access += first_access;
        expression_add(arena, &joined->expression, node);
    }
}

/* Makes a load take the value that a store has. Ordering the nodes then drops what is a copy. */
static void bypass(struct node *nodes, int load, int store) {
    int value = nodes[store].operands[0];
    enum op op = nodes[value].type == nodes[load].type ? OP_COPY : OP_CONVERT;
    nodes[load] = (struct node){NODE_APPLY, op, nodes[load].type, {value}, .operand_count = 1};
}

static void drop_store(struct node *store) {
    store->kind = NODE_APPLY;
    store->op = OP_COPY;
}

/* Others will read it rounded, so the product has to go on from that too. */
static void round_store(struct arena *arena, struct thunk *joined, int store) {
    struct node node = joined->expression.nodes.items[store];
    int rounded = expression_unary(arena, &joined->expression, OP_CONVERT,
                                   thunk_access(joined, node.access)->type, node.operands[0]);
    joined->expression.nodes.items[store].operands[0] = rounded;
}

struct thunk *product_with_prologue(struct arena *arena, const struct thunk *product, int access,
                                    const struct thunk *expression) {
    struct thunk *joined = begin_join(arena, product, expression);
    const struct node *own_store =
        &expression->expression.nodes.items[expression->expression.nodes.count - 1];
    struct match match;
    if (!joined || !nest_match(&joined->nest, access, &expression->nest, own_store->access, &match))
        return NULL;

    append(arena, joined, expression, &match);
    struct node *nodes = joined->expression.nodes.items;
    int store = joined->expression.nodes.count - 1;

    for (int i = 0; i < product->expression.nodes.count; i++) {
        if (nodes[i].kind == NODE_LOAD && nodes[i].access == access)
            bypass(nodes, i, store);
    }

    drop_store(&nodes[store]);
    product_finish(arena, joined);
    return joined;
}

/* The store among the first nodes that writes this buffer, or -1. */
static int find_store(const struct thunk *thunk, int node_count, int buffer) {
    for (int i = 0; i < node_count; i++) {
        const struct node *node = &thunk->expression.nodes.items[i];
        if (node->kind == NODE_STORE && thunk_access(thunk, node->access)->buffer == buffer)
            return i;
    }
    return -1;
}

static bool covers_each_once(const struct thunk *product, const struct thunk *expression,
                             int access) {
    const struct nest *nest = &product->nest;
    const struct access *read = thunk_access(expression, access);
    int64_t groups = product->ragged_role == ROLE_K ? nest_size(nest, ROLE_GROUP) : 1;

    return access_is_complete(&expression->nest, read) &&
           access_elements(&expression->nest, read) == groups * nest_size(nest, ROLE_BATCH) *
                                                           nest_size(nest, ROLE_M) *
                                                           nest_size(nest, ROLE_N);
}

/* False if the expression reads a result of the product at another point than the one at hand. */
static bool bypass_stores(struct thunk *joined, int own_nodes, int node_count) {
    struct node *nodes = joined->expression.nodes.items;

    for (int i = own_nodes; i < node_count; i++) {
        if (nodes[i].kind != NODE_LOAD)
            continue;

        const struct access *read = thunk_access(joined, nodes[i].access);
        int store = find_store(joined, own_nodes, read->buffer);
        if (store < 0)
            continue;

        if (!access_same_walk(&joined->nest, read, thunk_access(joined, nodes[store].access)))
            return false;
        bypass(nodes, i, store);
    }
    return true;
}

struct thunk *product_with_epilogue(struct arena *arena, const struct thunk *product,
                                    const bool *keeps, const struct thunk *expression, int access) {
    int own_nodes = product->expression.nodes.count;
    int store = find_store(product, own_nodes, thunk_access(expression, access)->buffer);
    struct thunk *joined = begin_join(arena, product, expression);
    struct match match;

    if (!joined || !covers_each_once(product, expression, access) ||
        !nest_match(&joined->nest, product->expression.nodes.items[store].access, &expression->nest,
                    access, &match))
        return NULL;

    append(arena, joined, expression, &match);
    int node_count = joined->expression.nodes.count;
    if (node_count + expression_count(&product->expression, NODE_STORE) > MAX_NODES)
        return NULL;

    for (int i = 0; i < own_nodes; i++) {
        const struct node *node = &joined->expression.nodes.items[i];
        if (node->kind == NODE_STORE && keeps[node->access])
            round_store(arena, joined, i);
    }
    if (!bypass_stores(joined, own_nodes, node_count))
        return NULL;

    for (int i = 0; i < own_nodes; i++) {
        struct node *node = &joined->expression.nodes.items[i];
        if (node->kind == NODE_STORE && !keeps[node->access])
            drop_store(node);
    }

    product_finish(arena, joined);
    return joined;
}

struct thunk *product_with_one_store(struct arena *arena, const struct thunk *product, int buffer) {
    struct thunk *copy = copy_with_nodes(arena, product);

    for (int i = 0; i < copy->expression.nodes.count; i++) {
        struct node *node = &copy->expression.nodes.items[i];
        if (node->kind == NODE_STORE && thunk_access(copy, node->access)->buffer != buffer)
            drop_store(node);
    }

    product_finish(arena, copy);
    return copy;
}

static bool same_axes(const struct nest *a, const struct nest *b) {
    return a->rank == b->rank &&
           memcmp(a->extents, b->extents, a->rank * sizeof *a->extents) == 0 &&
           memcmp(a->roles, b->roles, a->rank * sizeof *a->roles) == 0;
}

struct thunk *product_pair(struct arena *arena, const struct thunk *a, const struct thunk *b) {
    struct dots own = product_dots(a), other = product_dots(b);
    if (own.count + other.count > MAX_DOTS || own.accumulator != other.accumulator ||
        own.allows_tf32 != other.allows_tf32 || a->ragged_role != b->ragged_role ||
        !same_axes(&a->nest, &b->nest))
        return NULL;

    struct thunk *pair = begin_join(arena, a, b);
    if (!pair)
        return NULL;

    append(arena, pair, b, NULL);
    expression_order(arena, &pair->expression, &pair->nest);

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
