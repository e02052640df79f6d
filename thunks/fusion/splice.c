/* Splices two lists of nodes, and forwards stores to the loads that read them. */
#include "thunks/fusion/splice.h"

struct thunk *begin_splice(struct arena *arena, const struct thunk *base,
                           const struct thunk *added) {
    if (base->expression.nodes.count + added->expression.nodes.count >= MAX_NODES ||
        base->nest.accesses.count + added->nest.accesses.count > MAX_ACCESSES)
        return NULL;

    struct thunk *joined = arena_copy(arena, base, 1, sizeof *base);
    RELOCATE(arena, &joined->nest.accesses, added->nest.accesses.count);
    RELOCATE(arena, &joined->expression.nodes, added->expression.nodes.count);
    RELOCATE(arena, &joined->fused, 1 + added->fused.count);

    thunk_take_names(arena, joined, added);
    return joined;
}

void splice_nodes(struct arena *arena, struct thunk *joined, const struct thunk *added,
                  const struct match *match) {
    int first_node = joined->expression.nodes.count, first_access = joined->nest.accesses.count;

    for (int i = 0; i < added->nest.accesses.count; i++) {
        struct access access =
            match ? match_access(match, &joined->nest, &added->nest, i) : *thunk_access(added, i);
        APPEND(arena, &joined->nest.accesses, access);
    }

    FOR_EACH_VALUE(struct node, node, added->expression.nodes) {
        for (int j = 0; j < node.operand_count; j++)
            node.operands[j] += first_node;
        if (node.kind == NODE_LOAD || node.kind == NODE_STORE)
            node.access += first_access;
        expression_add(arena, &joined->expression, node);
    }
}

int find_store(const struct thunk *thunk, int buffer) {
    FOR_EACH_INDEXED(i, const struct node *, node, thunk->expression.nodes) {
        if (node->kind == NODE_STORE && thunk_access(thunk, node->access)->buffer == buffer)
            return i;
    }
    return -1;
}

/* This leaves a copy node behind, which expression_order removes. */
void drop_store(struct node *store) {
    store->kind = NODE_APPLY;
    store->op = OP_COPY;
}

struct thunk *splice_producer(struct arena *arena, const struct thunk *reader, int access,
                              const struct thunk *producer) {
    struct thunk *joined = begin_splice(arena, reader, producer);
    int written = producer->expression.nodes.items[producer->expression.nodes.count - 1].access;
    struct match match;
    if (!joined || !nest_match(&joined->nest, access, &producer->nest, written, &match))
        return NULL;

    splice_nodes(arena, joined, producer, &match);
    struct node *nodes = joined->expression.nodes.items;
    int store = joined->expression.nodes.count - 1;

    for (int i = 0; i < reader->expression.nodes.count; i++) {
        if (nodes[i].kind == NODE_LOAD && nodes[i].access == access)
            expression_replace(&joined->expression, i, nodes[store].operands[0]);
    }

    drop_store(&nodes[store]);
    return joined;
}

/* Other thunks read the rounded value from memory, so the forwarded value is rounded too. */
static void round_store(struct arena *arena, struct thunk *joined, int store) {
    struct node node = joined->expression.nodes.items[store];
    int rounded = expression_unary(arena, &joined->expression, OP_CONVERT,
                                   thunk_access(joined, node.access)->type, node.operands[0]);
    joined->expression.nodes.items[store].operands[0] = rounded;
}

/* Returns the store that writes the elements of a read at the same points, or -1. */
static int find_same_store(const struct thunk *thunk, const struct access *read) {
    FOR_EACH_INDEXED(i, const struct node *, node, thunk->expression.nodes) {
        if (node->kind == NODE_STORE && thunk_access(thunk, node->access)->buffer == read->buffer &&
            access_same_walk(&thunk->nest, read, thunk_access(thunk, node->access)))
            return i;
    }
    return -1;
}

bool bypass_stores(struct arena *arena, struct thunk *joined, const bool *keeps) {
    struct expression *expression = &joined->expression;
    int count = expression->nodes.count;
    bool is_read[MAX_NODES] = {false};
    if (count + expression_count(expression, NODE_STORE) > MAX_NODES)
        return false;

    for (int load = 0; load < count; load++) {
        if (expression->nodes.items[load].kind != NODE_LOAD)
            continue;

        const struct access *read = thunk_access(joined, expression->nodes.items[load].access);
        if (find_store(joined, read->buffer) < 0)
            continue;

        int store = find_same_store(joined, read);
        if (store < 0)
            return false;

        int written = expression->nodes.items[store].access;
        if (keeps[written] && !is_read[store])
            round_store(arena, joined, store);

        expression_replace(expression, load, expression->nodes.items[store].operands[0]);
        is_read[store] = true;
    }

    for (int i = 0; i < count; i++) {
        if (is_read[i] && !keeps[expression->nodes.items[i].access])
            drop_store(&expression->nodes.items[i]);
    }
    return true;
}
