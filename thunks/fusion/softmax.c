#include "thunks/fusion/softmax.h"

#include <math.h>

#include "thunks/product.h"

enum {
    LARGEST_WEIGHT_EXPONENT = 15
};

static bool is_widening(const struct node *nodes, int index) {
    return node_applies(&nodes[index], OP_CONVERT) && nodes[index].type == DOTRT_F32 &&
           type_widened(nodes[nodes[index].operands[0]].type) == DOTRT_F32;
}

static int skip_widening(const struct node *nodes, int index) {
    while (is_widening(nodes, index))
        index = nodes[index].operands[0];
    return index;
}

/* Skips the converts to a value's own type, which `fuse` leaves where a value has other readers. */
static int skip_storing(const struct node *nodes, int index) {
    while (node_applies(&nodes[index], OP_CONVERT) &&
           nodes[nodes[index].operands[0]].type == nodes[index].type)
        index = nodes[index].operands[0];
    return index;
}

/* Skips converts among f32, f16 and bf16. The kernel rounds the weights once, and before their
 * division, which is as accurate as rounding them after it. */
static int skip_rounding(const struct node *nodes, int index) {
    while (node_applies(&nodes[index], OP_CONVERT) && type_bits(nodes[index].type) >= 16 &&
           type_widened(nodes[index].type) == DOTRT_F32 &&
           type_widened(nodes[nodes[index].operands[0]].type) == DOTRT_F32)
        index = nodes[index].operands[0];
    return index;
}

/* If the node applies `op` to a constant, returns its other operand, and otherwise -1. */
static int beside_constant(const struct node *nodes, int index, enum op op, double *constant) {
    for (int side = 0; node_applies(&nodes[index], op) && side < 2; side++) {
        *constant = node_coefficient(&nodes[nodes[index].operands[side]]).real;
        if (!isnan(*constant))
            return nodes[index].operands[1 - side];
    }
    return -1;
}

/* The same for a maximum, which may be written as a clamp with no upper bound. */
static int raised_to_constant(const struct node *nodes, int index, double *constant) {
    const int *operands = nodes[index].operands;
    if (!node_applies(&nodes[index], OP_CLAMP))
        return beside_constant(nodes, index, OP_MAXIMUM, constant);

    *constant = node_coefficient(&nodes[operands[0]]).real;
    return !isnan(*constant) && node_coefficient(&nodes[operands[2]]).real == INFINITY ? operands[1]
                                                                                       : -1;
}

/* Returns the node that `index` reduces with `op`, or -1. Frameworks also add 0 to a sum, and take
 * the maximum of a reduction and a constant, which raises `least`. */
static int reduced_by(const struct node *nodes, int index, enum op op, float *least) {
    double constant;
    int inner = raised_to_constant(nodes, index, &constant);

    if (inner >= 0) {
        *least = fmaxf(*least, (float)constant);
        return reduced_by(nodes, skip_storing(nodes, inner), op, least);
    }

    inner = beside_constant(nodes, index, OP_ADD, &constant);
    if (inner >= 0 && constant == 0)
        return reduced_by(nodes, inner, op, least);
    return nodes[index].kind == NODE_REDUCE && nodes[index].op == op ? nodes[index].operands[0]
                                                                     : -1;
}

/* Programs scale P up before rounding it to f16, since a long row's weights would be subnormal. If
 * the node multiplies by a power of two, returns its other operand, and otherwise the node. */
static int skip_scaling(const struct node *nodes, int index, int *exponent) {
    double factor;
    int scaled = beside_constant(nodes, index, OP_MULTIPLY, &factor);

    if (scaled < 0 || nodes[index].type != DOTRT_F32 ||
        !(factor >= 1 && factor <= 1 << LARGEST_WEIGHT_EXPONENT) ||
        ldexp(1, ilogb(factor)) != factor)
        return index;

    *exponent = ilogb(factor);
    return scaled;
}

/* Returns x if the node is 1 / x, and otherwise -1. */
static int inverted(const struct node *nodes, int index) {
    const struct node *node = &nodes[skip_storing(nodes, index)];
    return node_applies(node, OP_DIVIDE) && node_coefficient(&nodes[node->operands[0]]).real == 1
               ? node->operands[1]
               : -1;
}

struct matcher {
    const struct node *nodes;
    struct softmax *softmax;
    int logits, power, sum; /* the nodes so far; -1 for none */
    int wide_sum;           /* before it is rounded */
};

/* True if the node is the sum of the exponentials. */
static bool match_sum(struct matcher *found, int index) {
    const struct node *nodes = found->nodes;
    index = skip_storing(nodes, index);
    if (found->sum >= 0)
        return index == found->sum || index == found->wide_sum;

    bool is_rounded = node_applies(&nodes[index], OP_CONVERT);
    int sum = skip_storing(nodes, is_rounded ? nodes[index].operands[0] : index);
    int term = reduced_by(nodes, sum, OP_ADD, &found->softmax->least_sum);
    found->sum = index;
    found->wide_sum = sum;
    found->softmax->sum_type = nodes[index].type;
    return term >= 0 && skip_rounding(nodes, term) == found->power &&
           type_widened(nodes[index].type) == DOTRT_F32;
}

static bool match_power(struct matcher *found, int index) {
    const struct node *nodes = found->nodes;
    found->power = skip_widening(nodes, index);
    if (!node_applies(&nodes[found->power], OP_EXP) ||
        type_widened(nodes[found->power].type) != DOTRT_F32)
        return false;

    const struct node *difference = &nodes[nodes[found->power].operands[0]];
    if (!node_applies(difference, OP_SUBTRACT))
        return false;

    found->logits = skip_widening(nodes, difference->operands[0]);
    int maximum = skip_storing(nodes, difference->operands[1]);
    int reduced = reduced_by(nodes, maximum, OP_MAXIMUM, &found->softmax->least_maximum);
    return reduced >= 0 && skip_widening(nodes, reduced) == found->logits;
}

static bool match_weights(struct matcher *found, int index) {
    const struct node *nodes = found->nodes;
    index = skip_scaling(nodes, skip_rounding(nodes, index), &found->softmax->weight_exponent);

    const int *operands = nodes[index].operands;
    found->softmax->divides = !node_applies(&nodes[skip_widening(nodes, index)], OP_EXP);
    if (!found->softmax->divides)
        return match_power(found, index);
    if (node_applies(&nodes[index], OP_DIVIDE))
        return match_power(found, operands[0]) && match_sum(found, operands[1]);

    for (int side = 0; node_applies(&nodes[index], OP_MULTIPLY) && side < 2; side++) {
        if (inverted(nodes, operands[side]) >= 0)
            return match_power(found, operands[1 - side]) &&
                   match_sum(found, inverted(nodes, operands[side]));
    }
    return false;
}

/* Returns the only store that varies along the row, which is the softmax's result, or NULL. */
static struct node *find_weights(const struct expression *expression) {
    struct node *found = NULL;

    FOR_EACH(struct node *, node, expression->nodes) {
        if (node->kind != NODE_STORE || node->per_row)
            continue;
        if (found)
            return NULL;
        found = node;
    }
    return found;
}

static bool is_maximum(const struct matcher *found, int index) {
    float least = -INFINITY;
    int reduced = reduced_by(found->nodes, skip_storing(found->nodes, index), OP_MAXIMUM, &least);

    return reduced >= 0 && skip_widening(found->nodes, reduced) == found->logits &&
           least == found->softmax->least_maximum;
}

static bool tag_statistic(struct matcher *found, struct node *store, int buffer,
                          struct softmax_stores *stores) {
    int value = store->operands[0], divisor = inverted(found->nodes, value);

    store->op = is_maximum(found, value) ? OP_MAXIMUM : divisor >= 0 ? OP_DIVIDE : OP_ADD;
    if (store->op == OP_MAXIMUM)
        return true;

    *(divisor >= 0 ? &stores->reciprocal : &stores->sum) = buffer;
    return match_sum(found, divisor >= 0 ? divisor : value);
}

bool cut_softmax(struct arena *arena, struct thunk *thunk, struct softmax *softmax,
                 struct softmax_stores *stores) {
    struct expression *expression = &thunk->expression;
    struct node *weights = find_weights(expression);
    struct matcher found = {expression->nodes.items, softmax, .sum = -1};

    *softmax = (struct softmax){true, .sum_type = DOTRT_F32, .least_maximum = -INFINITY};
    if (!weights || !match_weights(&found, weights->operands[0]) ||
        found.nodes[found.logits].ready > 0)
        return false;

    *stores = (struct softmax_stores){thunk_access(thunk, weights->access)->buffer, -1, -1};
    FOR_EACH(struct node *, node, expression->nodes) {
        if (node->kind != NODE_STORE)
            continue;
        if (node != weights &&
            !tag_statistic(&found, node, thunk_access(thunk, node->access)->buffer, stores))
            return false;
        node->operands[0] = found.logits;
    }

    /* The reductions are now dead, while the stores' accesses stay for the kernel to write. */
    expression_order(arena, expression, &thunk->nest);
    return true;
}

/* Returns the one node that uses this one's value, after any converts, or -1. */
static int sole_user(const struct expression *expression, int index) {
    int user = -1;

    FOR_EACH_INDEXED(i, const struct node *, node, expression->nodes) {
        for (int j = 0; j < node->operand_count; j++) {
            if (node->operands[j] == index && user >= 0)
                return -1;
            user = node->operands[j] == index ? i : user;
        }
    }
    return user >= 0 && skip_rounding(expression->nodes.items, user) != user
               ? sole_user(expression, user)
               : user;
}

/* Returns the access from which a divisor is loaded, or -1. `least` gets its floor, or 0. */
static int loaded_divisor(const struct node *nodes, int index, float *least) {
    double constant;
    int inner = raised_to_constant(nodes, skip_rounding(nodes, index), &constant);

    *least = inner >= 0 ? (float)constant : 0;
    index = skip_rounding(nodes, inner >= 0 ? inner : index);
    return nodes[index].kind == NODE_LOAD ? nodes[index].access : -1;
}

int take_late_division(struct arena *arena, struct thunk *pv, const struct softmax_stores *stores,
                       float *least_sum) {
    struct expression *expression = &pv->expression;
    int quotient = sole_user(expression, product_dots(pv).nodes[0]);
    if (quotient < 0)
        return -1;

    expression_unshare(arena, expression);
    struct node *nodes = expression->nodes.items;
    bool divides = node_applies(&nodes[quotient], OP_DIVIDE);

    for (int side = divides; side < 2 && (divides || node_applies(&nodes[quotient], OP_MULTIPLY));
         side++) {
        int factor = skip_rounding(nodes, nodes[quotient].operands[side]);
        int divisor = divides ? factor : inverted(nodes, factor);
        int access = divisor >= 0                      ? loaded_divisor(nodes, divisor, least_sum)
                     : nodes[factor].kind == NODE_LOAD ? nodes[factor].access
                                                       : -1;
        int buffer = divisor >= 0 ? stores->sum : stores->reciprocal;

        if (access < 0 || buffer < 0 || nest_sole_access(&pv->nest, buffer) != access ||
            sole_user(expression, factor) != quotient)
            continue;

        nodes[factor] = (struct node){NODE_CONSTANT, .type = nodes[factor].type};
        element_store(nodes[factor].type, nodes[factor].literal, 0, (struct scalar){.real = 1});
        return access;
    }
    return -1;
}
