/* Elementwise operations on blocks of integers and pred. They compute in 64 bits, and the result
 * then wraps to its type. */
#include "runtime/cpu/pointwise/block.h"

__extension__ typedef unsigned __int128 double_width;

struct width {
    int bits;
    bool is_signed;
};

static bool is_less(uint64_t a, uint64_t b, struct width width) {
    return width.is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t larger(uint64_t a, uint64_t b, struct width width) {
    return is_less(a, b, width) ? b : a;
}

static uint64_t smaller(uint64_t a, uint64_t b, struct width width) {
    return is_less(a, b, width) ? a : b;
}

static uint64_t zero_extended(uint64_t value, struct width width) {
    return value & (UINT64_MAX >> (64 - width.bits));
}

static uint64_t multiply_high(uint64_t a, uint64_t b, struct width width) {
    double_width product =
        width.is_signed ? (double_width)(int64_t)a * (int64_t)b : (double_width)a * b;
    return (uint64_t)(product >> width.bits);
}

/* As in XLA, division by zero gives all ones, and the one quotient that overflows wraps. */
static uint64_t divide(uint64_t a, uint64_t b, struct width width) {
    if (b == 0)
        return UINT64_MAX;
    if (!width.is_signed)
        return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t power(uint64_t base, uint64_t exponent, struct width width) {
    if (is_less(exponent, 0, width) && base != 1 && base != UINT64_MAX)
        return 0;

    uint64_t product = 1;
    for (; exponent > 0; exponent /= 2) {
        product *= exponent % 2 ? base : 1;
        base *= base;
    }
    return product;
}

static uint64_t shift_right_arithmetic(uint64_t value, uint64_t distance, struct width width) {
    int unused = 64 - width.bits;
    int64_t extended = (int64_t)(value << unused) >> unused;
    return (uint64_t)(extended >> (distance < 63 ? distance : 63));
}

static uint64_t leading_zeros(uint64_t value, struct width width) {
    value = zero_extended(value, width);
    return value == 0 ? width.bits : __builtin_clzll(value) - (64 - width.bits);
}

VECTORISED static void compute(struct block *result, const struct node *node,
                               struct block_operands in) {
    const uint64_t *a = in.a->integers, *b = in.b->integers, *c = in.c->integers;
    struct width width = {type_bits(in.type), type_kind(in.type) == KIND_SIGNED};

    switch (node->op) {
    case OP_NEGATE:
        EACH(integers, -a[i]);
    case OP_ABS:
        EACH(integers, is_less(a[i], 0, width) ? -a[i] : a[i]);
    case OP_SIGN:
        EACH(integers, is_less(a[i], 0, width) ? UINT64_MAX : a[i] != 0);
    case OP_SQUARE:
        EACH(integers, a[i] * a[i]);
    case OP_NOT:
        EACH(integers, in.type == DOTRT_PRED ? !a[i] : ~a[i]);
    case OP_POPCNT:
        EACH(integers, __builtin_popcountll(zero_extended(a[i], width)));
    case OP_CLZ:
        EACH(integers, leading_zeros(a[i], width));
    case OP_ADD:
        EACH(integers, a[i] + b[i]);
    case OP_SUBTRACT:
        EACH(integers, a[i] - b[i]);
    case OP_MULTIPLY:
        EACH(integers, a[i] * b[i]);
    case OP_MULHI:
        EACH(integers, multiply_high(a[i], b[i], width));
    case OP_DIVIDE:
        EACH(integers, divide(a[i], b[i], width));
    case OP_REMAINDER:
        EACH(integers, a[i] - b[i] * divide(a[i], b[i], width));
    case OP_POWER:
        EACH(integers, power(a[i], b[i], width));
    case OP_MAXIMUM:
        EACH(integers, larger(a[i], b[i], width));
    case OP_MINIMUM:
        EACH(integers, smaller(a[i], b[i], width));
    case OP_AND:
        EACH(integers, a[i] & b[i]);
    case OP_OR:
        EACH(integers, a[i] | b[i]);
    case OP_XOR:
        EACH(integers, a[i] ^ b[i]);
    case OP_SHIFT_LEFT:
        EACH(integers, b[i] < 64 ? a[i] << b[i] : 0);
    case OP_SHIFT_RIGHT_LOGICAL:
        EACH(integers, b[i] < 64 ? zero_extended(a[i], width) >> b[i] : 0);
    case OP_SHIFT_RIGHT_ARITHMETIC:
        EACH(integers, shift_right_arithmetic(a[i], b[i], width));
    case OP_SELECT:
        EACH(integers, a[i] ? b[i] : c[i]);
    case OP_CLAMP:
        EACH(integers, smaller(larger(b[i], a[i], width), c[i], width));
    case OP_COMPARE:
        EACH(integers, comparison_holds(node->attributes.direction, is_less(a[i], b[i], width),
                                        a[i] == b[i], is_less(b[i], a[i], width)));
    default:
        break;
    }
}

void apply_to_integers(struct block *result, const struct node *node,
                       const struct block_operands *operands) {
    struct block_operands in = *operands;
    compute(result, node, in);

    for (int i = 0; type_bits(node->type) < 64 && i < in.count; i++)
        result->integers[i] = integer_wrap(node->type, result->integers[i]);
}
