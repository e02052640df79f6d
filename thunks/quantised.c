#include "thunks/quantised.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "thunks/pack_operand.h"

enum {
    LARGEST_BLOCK = 1 << 12,
    LARGEST_SMALL_ZERO = 64,
};

struct matcher {
    const struct thunk *product;
    const struct node *nodes;
    int lead;          /* the access of the stored elements */
    dotrt_type result; /* the operand's type */
};

/* True if a type has every value of one of at most 8 bits, and every difference of two integers
 * that are so narrow. */
static bool is_roomy(dotrt_type type) {
    return type_bits(type) >= 16 && type_bits(type) <= 32 &&
           (type_kind(type) == KIND_FLOAT || type_kind(type) == KIND_SIGNED);
}

/* Skips converts that change no value of a narrow integer or float. */
static int skip_widening(const struct node *nodes, int index) {
    while (node_applies(&nodes[index], OP_CONVERT)) {
        dotrt_type to = nodes[index].type, from = nodes[nodes[index].operands[0]].type;
        bool holds = type_bits(from) == 4 && type_is_exact(from) && to == DOTRT_S8;
        if (!holds && !(is_roomy(to) && (type_is_exact(from) || !type_is_exact(to))))
            break;
        index = nodes[index].operands[0];
    }
    return index;
}

/* Skips converts among the operand's type and f32. The kernel rounds only the last value. */
static int skip_rounding(const struct matcher *matcher, int index) {
    const struct node *nodes = matcher->nodes;

    while (node_applies(&nodes[index], OP_CONVERT) &&
           (nodes[index].type == matcher->result || nodes[index].type == DOTRT_F32))
        index = nodes[index].operands[0];
    return index;
}

static bool reads_stored(const struct matcher *matcher, int index) {
    bool marks[MAX_NODES];
    expression_mark_one(&matcher->product->expression, index, marks);

    for (int i = 0; i <= index; i++) {
        if (marks[i] && matcher->nodes[i].kind == NODE_LOAD &&
            matcher->nodes[i].access == matcher->lead)
            return true;
    }
    return false;
}

/* If the node applies `op` to a term, notes the term and returns the other operand. An operand of
 * an integer or an 8-bit type has no terms, since a kernel would not wrap or round as that type
 * does. */
static int take_term(const struct matcher *matcher, int index, enum op op, int *term,
                     struct quantised *operand) {
    const struct node *node = &matcher->nodes[skip_rounding(matcher, index)];
    if (type_is_exact(matcher->result) || type_bits(matcher->result) < 16 ||
        !node_applies(node, op) || (node->type != matcher->result && node->type != DOTRT_F32))
        return index;

    int side = reads_stored(matcher, node->operands[1]);
    if (reads_stored(matcher, node->operands[!side]) || (op == OP_SUBTRACT && side == 1))
        return index;

    *term = node->operands[!side];
    operand->computes_in_f32 |= node->type == DOTRT_F32;
    return node->operands[side];
}

static bool is_small_integer(const struct node *node) {
    if (node->kind != NODE_CONSTANT)
        return type_is_exact(node->type) && type_bits(node->type) == 4;

    struct scalar value = element_load(node->type, node->literal, 0);
    double real = type_is_exact(node->type) ? (double)(int64_t)value.integer : value.real;
    return real == floor(real) && fabs(real) <= LARGEST_SMALL_ZERO;
}

/* A zero point may also be subtracted among integers, if it is narrow itself. */
static int take_integer_zero(const struct matcher *matcher, int index, int *term) {
    const struct node *nodes = matcher->nodes, *node = &nodes[skip_widening(nodes, index)];
    if (!node_applies(node, OP_SUBTRACT) || type_kind(node->type) != KIND_SIGNED ||
        reads_stored(matcher, node->operands[1]))
        return index;

    const struct node *zero = &nodes[skip_widening(nodes, node->operands[1])];
    int stored_bits = type_bits(thunk_access(matcher->product, matcher->lead)->type);
    bool is_exact =
        is_roomy(node->type)
            ? is_small_integer(zero) || (type_is_exact(zero->type) && type_bits(zero->type) <= 8)
            : node->type == DOTRT_S8 && stored_bits == 4 && is_small_integer(zero);
    if (!is_exact)
        return index;

    *term = node->operands[1];
    return node->operands[0];
}

static bool match_value(const struct thunk *product, int value, int dot,
                        struct quantised *operand) {
    const struct node *nodes = product->expression.nodes.items;
    int *terms = operand->terms[dot];
    struct matcher matcher = {product, nodes, product_lead_of(product, value), nodes[value].type};
    if (matcher.lead < 0 || thunk_access(product, matcher.lead)->buffer < 0)
        return false;

    value = take_term(&matcher, value, OP_ADD, &terms[TERM_BIAS], operand);
    value = take_term(&matcher, value, OP_MULTIPLY, &terms[TERM_SCALE], operand);
    value = take_term(&matcher, value, OP_SUBTRACT, &terms[TERM_ZERO], operand);
    if (terms[TERM_ZERO] < 0)
        value = take_integer_zero(&matcher, value, &terms[TERM_ZERO]);
    if (terms[TERM_ZERO] >= 0)
        operand->zero_is_small &= is_small_integer(&nodes[skip_widening(nodes, terms[TERM_ZERO])]);

    operand->loads[dot] = skip_widening(nodes, value);
    const struct node *load = &nodes[operand->loads[dot]];
    operand->stored = load->type;
    return load->kind == NODE_LOAD && load->access == matcher.lead && type_bits(load->type) <= 8 &&
           thunk_access(product, load->access)->type == load->type;
}

/* The innermost positions of a role along which none of the marked loads moves. */
static int64_t constant_block(const struct thunk *product, const bool *marks, enum role role) {
    const struct nest *nest = &product->nest;
    symint run = sym(1);

    for (int axis = nest_find(nest, role); axis >= 0 && nest->roles[axis] == role; axis--) {
        FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
            if (marks[i] && node->kind == NODE_LOAD &&
                access_moves_along_axis(nest, thunk_access(product, node->access), axis))
                return common_alignment(LARGEST_BLOCK, sym_divisor(run));
        }
        run = sym_multiply(run, nest->extents[axis]);
    }
    return LARGEST_BLOCK;
}

void quantised_mark_terms(const struct thunk *product, const struct quantised *operand,
                          bool marks[MAX_NODES]) {
    memset(marks, 0, MAX_NODES * sizeof *marks);

    for (int i = 0; i < MAX_DOTS * TERM_COUNT; i++) {
        int term = operand->terms[i / TERM_COUNT][i % TERM_COUNT];
        if (term >= 0)
            marks[term] = true;
    }
    expression_mark_needed(&product->expression, marks);
}

bool match_quantised(const struct thunk *product, int side, struct quantised *operand) {
    const struct node *nodes = product->expression.nodes.items;
    struct dots dots = product_dots(product);
    bool marks[MAX_NODES];

    *operand = (struct quantised){.zero_is_small = true};
    memset(operand->terms, -1, sizeof operand->terms);

    for (int dot = 0; dot < (side == ACCESS_RHS ? dots.count : 1); dot++) {
        dotrt_type first = operand->stored;
        if (!match_value(product, nodes[dots.nodes[dot]].operands[side], dot, operand) ||
            (dot > 0 && operand->stored != first))
            return false;

        for (enum term term = 0; term < TERM_COUNT; term++) {
            if ((operand->terms[dot][term] >= 0) != quantised_has(operand, term))
                return false;
        }
    }

    quantised_mark_terms(product, operand, marks);
    operand->block_depth = constant_block(product, marks, ROLE_K);
    operand->block_lines = constant_block(product, marks, line_role(side));
    return true;
}

bool match_narrow_weights(const struct thunk *product, int side, struct quantised *operand) {
    return match_quantised(product, side, operand) &&
           operand->block_depth >= SHORTEST_WEIGHT_BLOCK &&
           (type_bits(operand->stored) == 4 || operand->stored == DOTRT_S8 ||
            operand->stored == DOTRT_U8);
}

bool match_fp8(const struct thunk *product, struct quantised operands[2]) {
    const struct node *nodes = product->expression.nodes.items;
    struct dots dots = product_dots(product);

    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++) {
        struct quantised *own = &operands[side];

        if (!(dots.allows_fp8 || type_is_fp8(nodes[nodes[dots.nodes[0]].operands[side]].type)) ||
            !match_quantised(product, side, own) ||
            (own->stored != DOTRT_F8E4M3FN && own->stored != DOTRT_F8E5M2) ||
            quantised_has(own, TERM_ZERO) || quantised_has(own, TERM_BIAS) ||
            own->block_depth < FP8_BLOCK)
            return false;
    }
    return dots.accumulator == DOTRT_F32 && (operands[ACCESS_LHS].stored == DOTRT_F8E4M3FN ||
                                             operands[ACCESS_RHS].stored == DOTRT_F8E4M3FN);
}
