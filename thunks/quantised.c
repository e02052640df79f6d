#include "thunks/quantised.h"

#include <string.h>

#include "base/numbers.h"
#include "thunks/integer_range.h"
#include "thunks/pack_operand.h"

enum {
    LARGEST_BLOCK = 1 << 12,
    LARGEST_SMALL_ZERO = 64,
    LARGEST_INTEGER_ZERO = 256, /* that bf16 holds exactly */
};

static bool is_field(const struct node *node) {
    return node_applies(node, OP_AND) && node->type != DOTRT_PRED;
}

bool may_read_quantised(const struct thunk *thunk) {
    FOR_EACH(const struct node *, node, thunk->expression.nodes) {
        if (is_field(node) ||
            (node->kind == NODE_LOAD && type_bits(node->type) <= 8 && node->type != DOTRT_PRED))
            return true;
    }
    return false;
}

struct matcher {
    const struct thunk *product;
    const struct node *nodes;
    int lead;          /* the access of the stored elements */
    dotrt_type result; /* the operand's type */
    const struct integer_range *ranges;
};

/* Skips converts that change no value of a narrow integer or float. */
static int skip_widening(const struct matcher *matcher, int index) {
    const struct node *nodes = matcher->nodes;

    while (node_applies(&nodes[index], OP_CONVERT)) {
        dotrt_type to = nodes[index].type;
        int from = nodes[index].operands[0];

        if (type_is_exact(to) ? !type_holds_range(to, matcher->ranges[from])
                              : type_bits(to) < 16 || type_bits(to) > 32)
            break;
        index = from;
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

static bool is_integer_up_to(const struct matcher *matcher, int index, double magnitude) {
    return range_is_within(matcher->ranges[index], -magnitude, magnitude);
}

/* A zero point may also be subtracted among integers, if it is narrow and nothing wraps. */
static int take_integer_zero(const struct matcher *matcher, int index, int *term) {
    const struct node *node = &matcher->nodes[skip_widening(matcher, index)];
    const int *operands = node->operands;

    if (!node_applies(node, OP_SUBTRACT) || !type_is_exact(node->type) ||
        reads_stored(matcher, operands[1]) ||
        !is_integer_up_to(matcher, operands[1], LARGEST_INTEGER_ZERO) ||
        !type_holds_range(
            node->type, range_subtract(matcher->ranges[operands[0]], matcher->ranges[operands[1]])))
        return index;

    *term = operands[1];
    return operands[0];
}

/* Returns the type in which a node's values are stored, or in which a masked field of a wider word
 * could be. Returns 0 for any other node. */
static dotrt_type stored_type(const struct matcher *matcher, int index) {
    const struct node *node = &matcher->nodes[index];

    if (is_field(node) && reads_stored(matcher, index))
        return type_holds_range(DOTRT_U4, matcher->ranges[index])   ? DOTRT_U4
               : type_holds_range(DOTRT_U8, matcher->ranges[index]) ? DOTRT_U8
                                                                    : 0;

    bool is_stored = node->kind == NODE_LOAD && node->access == matcher->lead &&
                     type_bits(node->type) <= 8 &&
                     thunk_access(matcher->product, node->access)->type == node->type;
    return is_stored ? node->type : 0;
}

static bool match_value(const struct thunk *product, int value, int dot,
                        struct quantised *operand) {
    const struct node *nodes = product->expression.nodes.items;
    int *terms = operand->terms[dot];
    struct integer_range ranges[MAX_NODES];
    struct matcher matcher = {product, nodes, product_lead_of(product, value), nodes[value].type,
                              ranges};
    if (matcher.lead < 0 || thunk_access(product, matcher.lead)->buffer < 0)
        return false;

    find_integer_ranges(&product->expression, value, ranges);
    value = take_term(&matcher, value, OP_ADD, &terms[TERM_BIAS], operand);
    value = take_term(&matcher, value, OP_MULTIPLY, &terms[TERM_SCALE], operand);
    value = take_term(&matcher, value, OP_SUBTRACT, &terms[TERM_ZERO], operand);
    if (terms[TERM_ZERO] < 0)
        value = take_integer_zero(&matcher, value, &terms[TERM_ZERO]);
    if (terms[TERM_ZERO] >= 0)
        operand->zero_is_small &= is_integer_up_to(&matcher, terms[TERM_ZERO], LARGEST_SMALL_ZERO);

    operand->loads[dot] = skip_widening(&matcher, value);
    operand->is_unpacked |= nodes[operand->loads[dot]].kind != NODE_LOAD;
    operand->stored = stored_type(&matcher, operand->loads[dot]);
    return operand->stored != 0;
}

bool marked_loads_move(const struct thunk *product, const bool *marks, int axis) {
    FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
        if (marks[i] && node->kind == NODE_LOAD &&
            access_moves_along_axis(&product->nest, thunk_access(product, node->access), axis))
            return true;
    }
    return false;
}

/* The innermost positions of a role along which none of the marked loads moves. */
static int64_t constant_block(const struct thunk *product, const bool *marks, enum role role) {
    const struct nest *nest = &product->nest;
    symint run = sym(1);

    for (int axis = nest_find(nest, role); axis >= 0 && nest->roles[axis] == role; axis--) {
        if (marked_loads_move(product, marks, axis))
            return common_alignment(LARGEST_BLOCK, sym_divisor(run));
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

static bool match_weights(const struct thunk *product, int side, struct quantised *operand) {
    return match_quantised(product, side, operand) &&
           operand->block_depth >= SHORTEST_WEIGHT_BLOCK &&
           (type_bits(operand->stored) == 4 || operand->stored == DOTRT_S8 ||
            operand->stored == DOTRT_U8);
}

bool match_narrow_weights(const struct thunk *product, int side, struct quantised *operand) {
    return match_weights(product, side, operand) && !operand->is_unpacked;
}

/* Two 4-bit neighbours along k have to make a byte. */
bool match_repackable_weights(const struct thunk *product, int side, struct quantised *operand) {
    int k = nest_find(&product->nest, ROLE_K);

    return match_weights(product, side, operand) && k >= 0 &&
           (type_bits(operand->stored) == 8 || sym_divisor(product->nest.extents[k]) % 2 == 0);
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
