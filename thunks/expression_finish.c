/* Brings an expression into the canonical form that solvers take. Equal work then prints equal
 * source, so the kernels of a repeated layer are compiled once. */
#include "thunks/expression.h"

#include "base/numbers.h"

struct ordering {
    struct arena *arena;
    const struct expression *from;
    const struct nest *old_nest;
    struct expression to;
    struct nest new_nest;
    int places[MAX_NODES]; /* one more than each node's new index; 0 until the node is placed */
};

static int place_access(struct ordering *ordering, int old_index) {
    const struct access *access = &ordering->old_nest->accesses.items[old_index];
    struct nest *nest = &ordering->new_nest;

    for (int i = 0; !access->writes && i < nest->accesses.count; i++) {
        const struct access *placed = &nest->accesses.items[i];
        if (placed->buffer == access->buffer && access_same_walk(nest, placed, access))
            return i;
    }

    APPEND(ordering->arena, &nest->accesses, *access);
    return nest->accesses.count - 1;
}

static int place_node(struct ordering *ordering, int index) {
    if (ordering->places[index] > 0)
        return ordering->places[index] - 1;

    struct node node = ordering->from->nodes.items[index];
    for (int i = 0; i < node.operand_count; i++)
        node.operands[i] = place_node(ordering, node.operands[i]);
    if (node.kind == NODE_APPLY && node.op == OP_COPY)
        return node.operands[0];
    if (node.kind == NODE_LOAD || node.kind == NODE_STORE)
        node.access = place_access(ordering, node.access);

    int place = 0;
    while (place < ordering->to.nodes.count && !node_equal(&ordering->to.nodes.items[place], &node))
        place++;
    if (place == ordering->to.nodes.count)
        expression_add(ordering->arena, &ordering->to, node);
    ordering->to.nodes.items[place].rounds |= node.rounds;

    ordering->places[index] = place + 1;
    return place;
}

/* All loads are placed before any store, so a store may overwrite what a load read. */
static void place_all(struct ordering *ordering) {
    const struct node *nodes = ordering->from->nodes.items;

    for (int i = 0; i < ordering->from->nodes.count; i++) {
        if (nodes[i].kind == NODE_STORE)
            place_node(ordering, nodes[i].operands[0]);
    }
    for (int i = 0; i < ordering->from->nodes.count; i++) {
        if (nodes[i].kind == NODE_STORE)
            place_node(ordering, i);
    }
}

/* No node refers to an index access, so one stays for each lookup that still moves an access. */
static void place_indices(struct ordering *ordering) {
    const struct nest *old = ordering->old_nest;
    struct nest *nest = &ordering->new_nest;
    bool is_used[MAX_AXES] = {false};

    for (int axis = 0; axis < nest->rank; axis++) {
        for (int i = 0; i < nest->accesses.count; i++)
            is_used[axis] |= access_looks_up(nest, &nest->accesses.items[i], axis);
        if (is_used[axis])
            place_access(ordering, nest_lookup_index(old, axis));
    }

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (nest->roles[axis] == ROLE_LOOKUP && !is_used[axis])
            nest_remove_axis(nest, axis);
    }
}

/* Page faults on new arena memory are much of the time to plan a long program, so the ordering is
 * built on the stack and copied over the old nodes. */
void expression_order_in_place(struct arena *arena, struct expression *expression,
                               struct nest *nest) {
    struct node nodes[MAX_NODES];
    struct access accesses[MAX_ACCESSES];
    struct ordering ordering = {arena, expression, nest, {{nodes, 0, MAX_NODES}}, *nest};

    ordering.new_nest.accesses.items = accesses;
    ordering.new_nest.accesses.count = 0;
    ordering.new_nest.accesses.capacity = MAX_ACCESSES;
    place_all(&ordering);
    if (nest_find(nest, ROLE_LOOKUP) >= 0)
        place_indices(&ordering);
    expression_mark_rounding(&ordering.to);

    *expression = (struct expression){{expression->nodes.items, 0, expression->nodes.capacity}};
    for (int i = 0; i < ordering.to.nodes.count; i++)
        expression_add(arena, expression, ordering.to.nodes.items[i]);

    struct nest placed = ordering.new_nest;
    placed.accesses = nest->accesses;
    *nest = placed;

    nest->accesses.count = 0;
    for (int i = 0; i < ordering.new_nest.accesses.count; i++)
        APPEND(arena, &nest->accesses, ordering.new_nest.accesses.items[i]);
}

void expression_order(struct arena *arena, struct expression *expression, struct nest *nest) {
    expression_unshare(arena, expression);
    *nest = nest_copy(arena, nest);
    expression_order_in_place(arena, expression, nest);
}

static void find_passes(struct expression *expression, const struct nest *nest) {
    struct node *nodes = expression->nodes.items;
    expression->passes = 0;

    for (int i = 0; i < expression->nodes.count; i++) {
        struct node *node = &nodes[i];
        node->per_row = true;
        node->ready = 0;

        for (int j = 0; j < node->operand_count; j++) {
            node->per_row &= nodes[node->operands[j]].per_row;
            node->ready = (int)max64(node->ready, nodes[node->operands[j]].ready);
        }

        if (node->kind == NODE_LOAD || node->kind == NODE_STORE)
            node->per_row =
                !access_moves_along(nest, &nest->accesses.items[node->access], ROLE_ROW);
        if (node->kind == NODE_REDUCE || (node->kind == NODE_STORE && !node->per_row))
            expression->passes = (int)max64(expression->passes, node->ready + 1);
        if (node->kind == NODE_REDUCE) {
            node->per_row = true;
            node->ready++;
        }
    }
}

void expression_finish(struct arena *arena, struct expression *expression, struct nest *nest) {
    expression_order(arena, expression, nest);

    int lead = expression_lead_access(nest);
    nest_sort(nest, ROLE_OUTER, lead);
    nest_sort(nest, ROLE_ROW, lead);
    nest_fold(nest);

    find_passes(expression, nest);
}
