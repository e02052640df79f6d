/* Elementwise operations on one real type. apply_real.c includes this file once for float and once
 * for double, with REAL, FIELD, NAMED, EXP, TANH and ERF defined; tgmath.h picks the width of the
 * other functions. */

/* Unlike fmax and fmin, these propagate NaN and order -0 below +0. They have no branches. */
static inline REAL NAMED(maximum_of)(REAL a, REAL b) {
    return (a != a) | (a > b) | ((a == b) & (copysign((REAL)1, b) < 0)) ? a : b;
}

static inline REAL NAMED(minimum_of)(REAL a, REAL b) {
    return (a != a) | (a < b) | ((a == b) & (copysign((REAL)1, a) < 0)) ? a : b;
}

static inline REAL NAMED(logistic_of)(REAL x) {
    REAL small = EXP(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static void NAMED(compare)(struct block *result, const struct node *node,
                           struct block_operands in) {
    const REAL *a = in.a->FIELD, *b = in.b->FIELD;
    enum direction direction = node->attributes.direction;

    for (int i = 0; i < in.count; i++) {
        int64_t left = total_order_key(a[i]), right = total_order_key(b[i]);

        result->integers[i] =
            node->attributes.total_order
                ? comparison_holds(direction, left<right, left == right, left> right)
                : comparison_holds(direction, a[i]<b[i], a[i] == b[i], a[i]> b[i]);
    }
}

VECTORISED static void NAMED(compute)(struct block *result, const struct node *node,
                                      const struct block_operands *operands) {
    struct block_operands in = *operands;
    const REAL *a = in.a->FIELD, *b = in.b->FIELD, *c = in.c->FIELD;

    switch (node->op) {
    case OP_REAL:
    case OP_CONJ:
        EACH(FIELD, a[i]);
    case OP_IMAG:
        EACH(FIELD, 0);
    case OP_NEGATE:
        EACH(FIELD, -a[i]);
    case OP_ABS:
        EACH(FIELD, fabs(a[i]));
    case OP_SIGN:
        EACH(FIELD, a[i] > 0 ? 1 : a[i] < 0 ? -1 : a[i]);
    case OP_SQUARE:
        EACH(FIELD, a[i] * a[i]);
    case OP_FLOOR:
        EACH(FIELD, floor(a[i]));
    case OP_CEIL:
        EACH(FIELD, ceil(a[i]));
    case OP_ROUND_AWAY:
        EACH(FIELD, round(a[i]));
    case OP_ROUND_EVEN:
        EACH(FIELD, rint(a[i]));
    case OP_REDUCE_PRECISION:
        EACH(FIELD, (REAL)reduce_precision(a[i], node));
    case OP_IS_FINITE:
        EACH(integers, isfinite(a[i]) != 0);
    case OP_ADD:
        EACH(FIELD, a[i] + b[i]);
    case OP_SUBTRACT:
        EACH(FIELD, a[i] - b[i]);
    case OP_MULTIPLY:
        EACH(FIELD, a[i] * b[i]);
    case OP_MAXIMUM:
        EACH(FIELD, NAMED(maximum_of)(a[i], b[i]));
    case OP_MINIMUM:
        EACH(FIELD, NAMED(minimum_of)(a[i], b[i]));
    case OP_COMPLEX:
        EACH(complexes, make_complex(a[i], b[i]));
    case OP_SELECT:
        EACH(FIELD, in.a->integers[i] ? b[i] : c[i]);
    case OP_CLAMP:
        EACH(FIELD, NAMED(minimum_of)(NAMED(maximum_of)(b[i], a[i]), c[i]));
    case OP_COMPARE:
        NAMED(compare)(result, node, in);
        break;
    case OP_SQRT:
        EACH(FIELD, sqrt(a[i]));
    case OP_RSQRT:
        EACH(FIELD, 1 / sqrt(a[i]));
    case OP_EXP:
        EACH(FIELD, EXP(a[i]));
    case OP_LOGISTIC:
        EACH(FIELD, NAMED(logistic_of)(a[i]));
    case OP_TANH:
        EACH(FIELD, TANH(a[i]));
    case OP_ERF:
        EACH(FIELD, ERF(a[i]));
    case OP_ERF_INV:
        EACH(FIELD, (REAL)erf_inv(a[i]));
    case OP_LGAMMA:
        EACH(FIELD, (REAL)lgamma_r(a[i], &(int){0}));
    case OP_DIGAMMA:
        EACH(FIELD, (REAL)series_digamma(a[i]));
    case OP_BESSEL_I1E:
        EACH(FIELD, (REAL)series_bessel_i1e(a[i]));
    case OP_DIVIDE:
        EACH(FIELD, a[i] / b[i]);
    case OP_REMAINDER:
        EACH(FIELD, fmod(a[i], b[i]));
    case OP_POWER:
        EACH(FIELD, pow(a[i], b[i]));
    case OP_ATAN2:
        EACH(FIELD, atan2(a[i], b[i]));
    case OP_POLYGAMMA:
        EACH(FIELD, (REAL)series_polygamma(a[i], b[i]));
    case OP_ZETA:
        EACH(FIELD, (REAL)series_zeta(a[i], b[i]));
    case OP_NEXT_AFTER:
        EACH(FIELD, (REAL)next_after(a[i], b[i], node->type));
    default:
        EACH(FIELD, math_functions[node->op].FIELD(a[i]));
    }
}

void NAMED(apply_to)(struct block *result, const struct node *node,
                     const struct block_operands *operands) {
    NAMED(compute)(result, node, operands);
}
