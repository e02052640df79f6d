/* The pattern matcher behind match_epilogue. It works from the store back to the dot: first the
 * saturation and the result's scale, then the activation, and then the terms and the factors. */
#include "thunks/gemm/epilogue_match.h"

#include <math.h>

enum {
    MAX_EPILOGUE_NODES = 48,
    DEGREES = 4,
};

struct reading {
    const struct thunk *thunk;
    const struct node *nodes;
    int dot; /* the access that reads the dot's result */
    bool needs_dot[MAX_EPILOGUE_NODES];
};

static bool is_widening(const struct node *nodes, int index) {
    if (!node_applies(&nodes[index], OP_CONVERT))
        return false;

    dotrt_type from = nodes[nodes[index].operands[0]].type, to = nodes[index].type;
    return type_kind(from) == KIND_FLOAT && type_bits(to) >= 32 && type_bits(from) < type_bits(to);
}

static int skip_widening(const struct node *nodes, int index) {
    while (is_widening(nodes, index))
        index = nodes[index].operands[0];
    return index;
}

/* Returns NaN unless the node is a real constant. */
static double constant_of(const struct node *node) {
    if (node->kind != NODE_CONSTANT || type_kind(node->type) != KIND_FLOAT)
        return NAN;
    return (double)element_load(node->type, node->literal, 0).real;
}

bool node_is_uniform(const struct thunk *expression, int node) {
    const struct node *nodes = expression->expression.nodes.items;
    bool is_uniform[MAX_EPILOGUE_NODES];

    for (int i = 0; i <= node; i++) {
        is_uniform[i] =
            nodes[i].kind != NODE_LOAD ||
            access_elements(&expression->nest, thunk_access(expression, nodes[i].access)) == 1;
        for (int j = 0; j < nodes[i].operand_count; j++)
            is_uniform[i] &= is_uniform[nodes[i].operands[j]];
    }
    return is_uniform[node];
}

/* Splits a binary node into the operand that depends on the dot (`own`) and the other. Returns
 * false if both depend on the dot, or if the dot is on the right of a subtraction or a division. */
static bool split(const struct reading *reading, const struct node *node, int *own, int *other) {
    bool on_left = reading->needs_dot[node->operands[0]];
    *own = node->operands[!on_left];
    *other = node->operands[on_left];

    return !reading->needs_dot[*other] &&
           (on_left || (node->op != OP_SUBTRACT && node->op != OP_DIVIDE));
}

/* ---- The sum --------------------------------------------------------------------------------- */

/* If the node multiplies or divides, records the factor and moves `index` to the other operand. */
static bool take_factor(const struct reading *reading, int *index, struct factors *factors) {
    const struct node *node = &reading->nodes[*index];
    int own, other;

    if ((!node_applies(node, OP_MULTIPLY) && !node_applies(node, OP_DIVIDE)) ||
        !split(reading, node, &own, &other) || factors->count == MAX_FACTORS)
        return false;

    factors->items[factors->count++] = (struct factor){other, node->op == OP_DIVIDE};
    *index = own;
    return true;
}

static bool read_term(const struct reading *reading, int index, struct term *term) {
    const struct node *nodes = reading->nodes, *node = &nodes[skip_widening(nodes, index)];

    if (node_applies(node, OP_MULTIPLY)) {
        int constant = nodes[node->operands[1]].kind == NODE_CONSTANT;
        term->weight *= constant_of(&nodes[node->operands[constant]]);
        node = &nodes[skip_widening(nodes, node->operands[!constant])];
    }

    term->access = node->access;
    return node->kind == NODE_LOAD;
}

/* The dot must be in the innermost addition. The library adds the terms to the dot one by one,
 * which could lose the dot beside two large terms that the program cancels first. */
static bool read_sum(const struct reading *reading, int index, struct epilogue_match *match) {
    const struct node *nodes = reading->nodes;
    struct factors factors = {0};
    match->term_count = match->before.count = 0;
    match->alpha = 1;

    for (index = skip_widening(nodes, index);
         node_applies(&nodes[index], OP_ADD) || node_applies(&nodes[index], OP_SUBTRACT);
         index = skip_widening(nodes, index)) {
        struct term term = {.weight = nodes[index].op == OP_ADD ? 1 : -1};
        int other;

        if (match->term_count == MAX_TERMS || !split(reading, &nodes[index], &index, &other) ||
            !read_term(reading, other, &term))
            return false;
        match->terms[match->term_count++] = term;
    }

    while (take_factor(reading, &index, &factors))
        index = skip_widening(nodes, index);

    for (int i = 0; i < factors.count; i++) {
        struct factor factor = factors.items[i];
        double constant = constant_of(&nodes[factor.node]);

        if (nodes[factor.node].kind == NODE_CONSTANT)
            match->alpha *= factor.divides ? 1 / constant : constant;
        else
            match->before.items[match->before.count++] = factor;
    }
    return nodes[index].kind == NODE_LOAD && nodes[index].access == reading->dot;
}

/* ---- Activations ----------------------------------------------------------------------------- */

/* Frameworks associate GELU's multiplications in many ways. So each node is expanded into a
 * polynomial in the sum x and the one tanh, and the polynomials are compared. A NaN coefficient
 * marks a node that is no such polynomial. */
struct polynomial {
    double at[DEGREES][2]; /* by the powers of x and of the tanh */
};

static const struct polynomial unknown = {{{NAN}}};

static struct polynomial add_polynomials(struct polynomial a, const struct polynomial *b) {
    for (int i = 0; i < 2 * DEGREES; i++)
        a.at[i / 2][i % 2] += b->at[i / 2][i % 2];
    return a;
}

static struct polynomial multiply_polynomials(const struct polynomial *a,
                                              const struct polynomial *b) {
    struct polynomial product = {0};

    for (int i = 0; i < 2 * DEGREES; i++) {
        for (int j = 0; j < 2 * DEGREES; j++) {
            double coefficient = a->at[i / 2][i % 2] * b->at[j / 2][j % 2];
            int of_x = i / 2 + j / 2, of_tanh = i % 2 + j % 2;

            if (of_x < DEGREES && of_tanh < 2)
                product.at[of_x][of_tanh] += coefficient;
            else if (coefficient != 0)
                return unknown;
        }
    }
    return product;
}

/* Each coefficient may be the product of two rounded constants. */
static bool is_close(const struct polynomial *given, struct polynomial exact, dotrt_type type) {
    bool close = true;
    for (int i = 0; i < 2 * DEGREES; i++) {
        double wanted = exact.at[i / 2][i % 2];
        close &= fabs(given->at[i / 2][i % 2] - wanted) <= 2 * type_roundoff(type) * wanted;
    }
    return close;
}

static struct polynomial polynomial_of(const struct node *node, const struct polynomial *known,
                                       const struct node *nodes) {
    const struct polynomial *a = &known[node->operands[0]], *b = &known[node->operands[1]];
    const double root = sqrt(M_2_PI);

    if (node->kind == NODE_CONSTANT)
        return (struct polynomial){{{constant_of(node)}}};
    if (node_applies(node, OP_ADD))
        return add_polynomials(*a, b);
    if (node_applies(node, OP_MULTIPLY) || node_applies(node, OP_SQUARE))
        return multiply_polynomials(a, node->op == OP_SQUARE ? a : b);

    if (node_applies(node, OP_POWER) && constant_of(&nodes[node->operands[1]]) == 3) {
        struct polynomial square = multiply_polynomials(a, a);
        return multiply_polynomials(&square, a);
    }
    if (node_applies(node, OP_TANH) &&
        is_close(a, (struct polynomial){{[1] = {root}, [3] = {0.044715 * root}}}, node->type))
        return (struct polynomial){{{0, 1}}};
    return unknown;
}

static bool is_gelu(const struct reading *reading, int sum, int activated) {
    struct polynomial known[MAX_EPILOGUE_NODES] = {0};

    for (int i = 0; i <= activated; i++)
        known[i] = i == sum ? (struct polynomial){{[1] = {1}}}
                            : polynomial_of(&reading->nodes[i], known, reading->nodes);

    return is_close(&known[activated], (struct polynomial){{[1] = {0.5, 0.5}}}, DOTRT_F64);
}

/* If the node is the minimum or maximum `op` with `bound`, moves `index` to its other operand. */
static bool take_bound(const struct reading *reading, int *index, enum op op, double bound) {
    const struct node *node = &reading->nodes[*index];
    int own, other;

    if (!node_applies(node, op) || !split(reading, node, &own, &other) ||
        constant_of(&reading->nodes[other]) != bound)
        return false;

    *index = own;
    return true;
}

/* `fuse` rounds a value that it also stores. The program did not ask for that rounding, so the
 * epilogue may omit it. */
static int skip_rounding_for_store(const struct reading *reading, int index, int stored) {
    const struct node *node = &reading->nodes[index];
    bool is_for_store = index == stored && node_applies(node, OP_CONVERT) &&
                        reading->nodes[node->operands[0]].type == node->type;
    return is_for_store ? node->operands[0] : index;
}

/* `stored` is the node that the auxiliary store writes, or -1. */
static bool is_sum(const struct reading *reading, int sum, int stored,
                   struct epilogue_match *match) {
    bool stores_it = stored < 0 || stored == sum ||
                     (node_applies(&reading->nodes[stored], OP_CONVERT) &&
                      reading->nodes[stored].operands[0] == sum);
    return stores_it && read_sum(reading, skip_rounding_for_store(reading, sum, stored), match);
}

static bool read_activation(const struct reading *reading, int activated, int stored,
                            struct epilogue_match *match) {
    struct epilogue *epilogue = &match->epilogue;
    int sum = activated = skip_widening(reading->nodes, activated);

    epilogue->activation = take_bound(reading, &sum, OP_MAXIMUM, 0) ? DOTRT_RELU : DOTRT_IDENTITY;
    if (is_sum(reading, sum, stored, match))
        return true;

    epilogue->activation = DOTRT_GELU;
    epilogue->is_coarse = type_bits(reading->nodes[activated].type) == 16;
    for (sum = activated - 1; sum >= 0; sum--) {
        if (is_sum(reading, sum, stored, match) && is_gelu(reading, sum, activated))
            return true;
    }
    return false;
}

/* ---- The store ------------------------------------------------------------------------------- */

static bool take_clamp(const struct reading *reading, int *index, double largest) {
    const struct node *nodes = reading->nodes, *node = &nodes[*index];

    if (node_applies(node, OP_CLAMP)) {
        *index = node->operands[1];
        return constant_of(&nodes[node->operands[0]]) == -largest &&
               constant_of(&nodes[node->operands[2]]) == largest;
    }

    bool has_top = take_bound(reading, index, OP_MINIMUM, largest);
    return take_bound(reading, index, OP_MAXIMUM, -largest) &&
           (has_top || take_bound(reading, index, OP_MINIMUM, largest));
}

static bool read_result(const struct reading *reading, const struct node *store, int stored,
                        struct epilogue_match *match) {
    int value = store->operands[0];
    *match = (struct epilogue_match){.result = store->access, .auxiliary = -1};

    if (node_applies(&reading->nodes[value], OP_CONVERT))
        value = reading->nodes[value].operands[0];
    if (!type_is_fp8(store->type))
        return read_activation(reading, value, stored, match);

    match->epilogue.saturates = true;
    if (!take_clamp(reading, &value, type_largest(store->type)))
        return false;

    while (!read_activation(reading, value, stored, match)) {
        match->epilogue = (struct epilogue){.saturates = true};
        if (!take_factor(reading, &value, &match->after))
            return false;
    }
    return true;
}

/* Marks the nodes that depend on the dot. Returns false if one of them is not a real float, or is
 * wider than the accumulator. */
static bool trace_dot(struct reading *reading, dotrt_type accumulator) {
    for (int i = 0; i < reading->thunk->expression.nodes.count; i++) {
        const struct node *node = &reading->nodes[i];
        bool *needs = &reading->needs_dot[i];

        *needs = node->kind == NODE_LOAD && node->access == reading->dot;
        for (int j = 0; j < node->operand_count; j++)
            *needs |= reading->needs_dot[node->operands[j]];

        if (*needs &&
            (type_kind(node->type) != KIND_FLOAT || type_bits(node->type) > type_bits(accumulator)))
            return false;
    }
    return true;
}

/* An epilogue never rounds to the product's own type, so no store may show what that rounding would
 * have removed, such as a sum beyond the range of f16. */
static bool stores_are_no_wider(const struct reading *reading) {
    const struct nest *nest = &reading->thunk->nest;
    dotrt_type dot = nest->accesses.items[reading->dot].type;

    for (int i = 0; i < nest->accesses.count; i++) {
        const struct access *access = &nest->accesses.items[i];
        if (access->writes && access->type != dot && type_bits(access->type) >= type_bits(dot))
            return false;
    }
    return true;
}

bool match_epilogue(const struct thunk *expression, int dot, dotrt_type accumulator,
                    struct epilogue_match *match) {
    struct reading reading = {expression, expression->expression.nodes.items, .dot = dot};
    int count = expression->expression.nodes.count;
    int stores = expression_count(&expression->expression, NODE_STORE);

    if (count > MAX_EPILOGUE_NODES || expression->expression.passes > 0 || stores > 2 ||
        !trace_dot(&reading, accumulator) || !stores_are_no_wider(&reading))
        return false;
    if (stores == 1)
        return read_result(&reading, &reading.nodes[count - 1], -1, match);

    for (int i = 0; i < 2; i++) {
        const struct node *other = &reading.nodes[count - 2 + i];
        if (read_result(&reading, &reading.nodes[count - 1 - i], other->operands[0], match)) {
            match->auxiliary = other->access;
            return type_kind(other->type) == KIND_FLOAT;
        }
    }
    return false;
}
