#include "thunks/integer_range.h"

#include <math.h>

static struct integer_range range_of_type(dotrt_type type) {
    if (!type_is_exact(type))
        return (struct integer_range){-INFINITY, INFINITY};

    double count = type == DOTRT_PRED ? 2 : ldexp(1, type_bits(type));
    double low = type_kind(type) == KIND_SIGNED ? -count / 2 : 0;
    return (struct integer_range){low, low + count - 1};
}

/* Some floats of 8 bits or fewer lack even 0 or the negative numbers. */
bool type_holds_range(dotrt_type type, struct integer_range range) {
    if (type_is_exact(type))
        return range_is_within(range, range_of_type(type).low, range_of_type(type).high);

    double largest = ldexp(2, type_table[type].mantissa_bits);
    return type_kind(type) == KIND_FLOAT && type_bits(type) >= 16 &&
           range_is_within(range, -largest, largest);
}

static struct integer_range range_of_constant(const struct node *node) {
    struct scalar element = element_load(node->type, node->literal, 0);
    double value = (double)scalar_convert(element, node->type, DOTRT_F64).real;

    return value == floor(value) ? (struct integer_range){value, value} : range_of_type(node->type);
}

/* The bits of an `and` are among those of each operand that is not negative. */
static struct integer_range range_of_and(struct integer_range a, struct integer_range b) {
    return (struct integer_range){
        0, fmin(a.low >= 0 ? a.high : INFINITY, b.low >= 0 ? b.high : INFINITY)};
}

/* The range if the node's type neither wraps nor rounds. */
static struct integer_range exact_range(const struct node *node,
                                        const struct integer_range *ranges) {
    if (node->kind == NODE_CONSTANT)
        return range_of_constant(node);
    if (node->kind != NODE_APPLY)
        return range_of_type(node->type);

    struct integer_range a = ranges[node->operands[0]];
    struct integer_range b = ranges[node->operands[node->operand_count - 1]];

    switch (node->op) {
    case OP_CONVERT:
        return a;
    case OP_AND:
        return range_of_and(a, b);
    case OP_MINIMUM:
        return (struct integer_range){fmin(a.low, b.low), fmin(a.high, b.high)};
    case OP_ADD:
        return (struct integer_range){a.low + b.low, a.high + b.high};
    case OP_SUBTRACT:
        return range_subtract(a, b);
    default:
        return range_of_type(node->type);
    }
}

void find_integer_ranges(const struct expression *expression, int last,
                         struct integer_range ranges[MAX_NODES]) {
    for (int i = 0; i <= last; i++) {
        const struct node *node = &expression->nodes.items[i];
        struct integer_range exact = exact_range(node, ranges);

        ranges[i] = type_holds_range(node->type, exact) ? exact : range_of_type(node->type);
    }
}
