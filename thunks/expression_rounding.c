/* Decides which values in a fusion are rounded to their type. Excess precision is harmless on the
 * way to one arithmetic operation. But it can change the answer of a comparison, as when a value
 * that overflows f16 passes is-finite, and two readers could disagree about one value. */
#include "thunks/expression.h"

enum {
    NO_READER = 0,
    SEVERAL_READERS = -1,
};

static bool is_float_convert(const struct node *node) {
    return node_applies(node, OP_CONVERT) && !type_is_exact(node->type);
}

/* True if the last bit of an operand can change the result by far more than a rounding. */
static bool is_discontinuous(const struct node *node) {
    switch (node->op) {
    case OP_BITCAST_CONVERT:
    case OP_REDUCE_PRECISION:
    case OP_SIGN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND_AWAY:
    case OP_ROUND_EVEN:
    case OP_REMAINDER:
    case OP_NEXT_AFTER:
    case OP_SELECT:
        return true;
    default:
        return type_is_exact(node->type);
    }
}

/* True for a comparison, is-finite or a convert to an integer, which may find an overflow in any
 * earlier operation. */
static bool is_test(const struct node *node) {
    return node->kind == NODE_APPLY && type_is_exact(node->type);
}

/* True if the result is one of the operands, apart from its sign. */
static bool passes_an_operand_on(enum op op) {
    return op == OP_SELECT || op == OP_MAXIMUM || op == OP_MINIMUM || op == OP_CLAMP ||
           op == OP_NEGATE;
}

/* `operands_have` gives the answer for the earlier nodes. A reduction has excess precision but is
 * never rounded itself, since lowering combines it with the initial value next. */
static bool has_excess_precision(const struct node *node, const bool *operands_have) {
    if (type_widened(node->type) == node->type && node->type != DOTRT_C64)
        return false;
    if (node->kind != NODE_APPLY)
        return node->kind == NODE_DOT || node->kind == NODE_REDUCE;
    if (!passes_an_operand_on(node->op))
        return node->op != OP_CONVERT && node->op != OP_BITCAST_CONVERT;

    bool has = false;
    for (int i = 0; i < node->operand_count; i++)
        has |= operands_have[node->operands[i]];
    return has;
}

/* A convert to another type may pass the excess precision on, so the convert's reader decides. A
 * store rounds by itself, except that f4e2m1fn is stored in a wider type. */
static bool may_keep_excess(const struct node *nodes, const int *readers, int index) {
    if (readers[index] == NO_READER || readers[index] == SEVERAL_READERS)
        return false;

    const struct node *reader = &nodes[readers[index]];
    if (reader->kind == NODE_STORE)
        return !is_float_convert(&nodes[index]) && nodes[index].type != DOTRT_F4E2M1FN;
    if (is_float_convert(reader))
        return reader->type == nodes[index].type || may_keep_excess(nodes, readers, readers[index]);
    return !is_discontinuous(reader);
}

void expression_mark_rounding(struct expression *expression) {
    struct node *nodes = expression->nodes.items;
    int readers[MAX_NODES] = {NO_READER};
    bool is_tested[MAX_NODES] = {false}; /* the value reaches a test, perhaps through arithmetic */
    bool has_excess[MAX_NODES];

    for (int i = expression->nodes.count - 1; i >= 0; i--) {
        for (int j = 0; j < nodes[i].operand_count; j++) {
            int *reader = &readers[nodes[i].operands[j]];
            *reader = *reader == NO_READER ? i : SEVERAL_READERS;
            is_tested[nodes[i].operands[j]] |= is_tested[i] || is_test(&nodes[i]);
        }
    }

    for (int i = 0; i < expression->nodes.count; i++) {
        has_excess[i] = has_excess_precision(&nodes[i], has_excess);
        nodes[i].rounds = has_excess[i] && nodes[i].kind != NODE_REDUCE &&
                          (nodes[i].rounds || is_tested[i] || !may_keep_excess(nodes, readers, i));
        has_excess[i] &= !nodes[i].rounds;
    }
}
