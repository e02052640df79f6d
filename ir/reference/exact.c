/* Evaluates the elementwise operations on exact operands, in long double or in 128-bit integers. */
#include "ir/reference/evaluator.h"

#include "ir/reference/special.h"

__extension__ typedef __int128 wide_int;
__extension__ typedef unsigned __int128 wide_unsigned;

/* `order` has the sign of the first operand minus the second, and is NaN if the operands are
 * unordered. */
static bool compare(enum direction direction, long double order) {
    const bool holds[] = {
        [DIRECTION_EQ] = order == 0, [DIRECTION_NE] = order != 0, [DIRECTION_GE] = order >= 0,
        [DIRECTION_GT] = order > 0,  [DIRECTION_LE] = order <= 0, [DIRECTION_LT] = order < 0,
    };
    return holds[direction];
}

/* ---- Integers, as mathematical numbers that wrap at the end ---- */

static wide_int number_of(dotrt_type type, struct scalar value) {
    return type_kind(type) == KIND_SIGNED ? (wide_int)(int64_t)value.integer
                                          : (wide_int)value.integer;
}

static uint64_t integer_power(wide_int base, wide_int exponent) {
    if (exponent < 0)
        return base == 1 || base == -1 ? (uint64_t)(exponent % 2 ? base : 1) : 0;
    if (exponent == 0)
        return 1;

    uint64_t root = integer_power(base, exponent / 2);
    return root * root * (exponent % 2 ? (uint64_t)base : 1);
}

static wide_int apply_to_bits(enum op op, int width, wide_int a, wide_int b) {
    wide_int modulus = (wide_int)1 << width;
    wide_int bits = (a + modulus) % modulus;
    int distance = b < 0 || b > width ? width : (int)b;

    switch (op) {
    case OP_POPCNT:
        return __builtin_popcountll((uint64_t)bits);
    case OP_CLZ:
        return bits == 0 ? width : __builtin_clzll((uint64_t)bits) - (64 - width);
    case OP_SHIFT_LEFT:
        return distance == width ? 0 : bits << distance;
    case OP_SHIFT_RIGHT_LOGICAL:
        return bits >> distance;
    default:
        return (bits >= modulus / 2 ? bits - modulus : bits) >> distance;
    }
}

static wide_int apply_to_integers(const struct operation *operation, wide_int a, wide_int b) {
    switch (operation->op) {
    case OP_NEGATE:
        return -a;
    case OP_ABS:
        return a < 0 ? -a : a;
    case OP_SIGN:
        return (a > 0) - (a < 0);
    case OP_SQUARE:
        return (uint64_t)a * (uint64_t)a;
    case OP_NOT:
        return operation->type == DOTRT_PRED ? !a : ~a;
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return (uint64_t)a * (uint64_t)b;
    case OP_MULHI:
        return (uint64_t)((wide_unsigned)a * (wide_unsigned)b >> type_bits(operation->type));
    case OP_DIVIDE:
        return b == 0 ? -1 : a / b;
    case OP_REMAINDER:
        return b == 0 ? a : a % b;
    case OP_POWER:
        return integer_power(a, b);
    case OP_MAXIMUM:
        return a > b ? a : b;
    case OP_MINIMUM:
        return a < b ? a : b;
    case OP_AND:
        return a & b;
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_COMPARE:
        return compare(operation->attributes->direction, (a > b) - (a < b));
    default:
        return apply_to_bits(operation->op, type_bits(operation->type), a, b);
    }
}

/* ---- Real numbers ---- */

static long double real_order(long double a, long double b) {
    return a == b ? 0 : a - b;
}

long double total_order(long double a, long double b) {
    int band_a = (signbit(a) ? -1 : 1) * (isnan(a) ? 2 : 1);
    int band_b = (signbit(b) ? -1 : 1) * (isnan(b) ? 2 : 1);
    return band_a != band_b || isnan(a) ? band_a - band_b : real_order(a, b);
}

static long double reduce_precision(const struct operation *operation, long double a) {
    const struct type_info *type = &type_table[operation->type];
    int64_t exponent_bits = operation->attributes->exponent_bits;
    if (!isfinite(a) || a == 0)
        return a;

    long double binade = fmaxl(ldexpl(1, ilogbl(a)), ldexpl(1, 1 - type->bias));
    long double spacing =
        binade / exp2l(fminl(operation->attributes->mantissa_bits, type->mantissa_bits));
    long double rounded = copysignl(a - remainderl(a, spacing), a);

    if (exponent_bits < type->exponent_bits) {
        long double highest_binade = exp2l(exp2l(exponent_bits - 1) - 1);
        if (fabsl(rounded) < 2 / highest_binade)
            return copysignl(0, a);
        if (fabsl(rounded) >= 2 * highest_binade)
            return copysignl(INFINITY, a);
    }
    return ilogbl(rounded) > ilogb(type_largest(operation->type)) ? copysignl(INFINITY, a)
                                                                  : rounded;
}

static long double rounded_to(dotrt_type type, long double a) {
    return scalar_convert((struct scalar){.real = a}, DOTRT_F64, type).real;
}

static long double next_after(dotrt_type type, long double a, long double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    if (a == b)
        return b;
    if (isinf(a))
        return copysignl(type_largest(type), a);

    /* Just below a power of two, the numbers are twice as dense. */
    long double binade = ldexpl(1, ilogbl(nextafterl(a, b)));
    long double spacing = fmaxl(2 * type_roundoff(type) * binade, type_smallest(type));
    long double next = a < b ? a + spacing : a - spacing;
    return rounded_to(type, next == 0 ? copysignl(0, a) : next);
}

static long double apply_to_reals(const struct operation *operation, long double a, long double b) {
    static long double (*const functions[OP_COUNT])(long double) = {
        [OP_ABS] = fabsl,        [OP_FLOOR] = floorl, [OP_CEIL] = ceill,   [OP_ROUND_AWAY] = roundl,
        [OP_ROUND_EVEN] = rintl, [OP_SQRT] = sqrtl,   [OP_CBRT] = cbrtl,   [OP_EXP] = expl,
        [OP_EXPM1] = expm1l,     [OP_LOG] = logl,     [OP_LOG1P] = log1pl, [OP_SIN] = sinl,
        [OP_COS] = cosl,         [OP_TAN] = tanl,     [OP_ASIN] = asinl,   [OP_ACOS] = acosl,
        [OP_ATAN] = atanl,       [OP_SINH] = sinhl,   [OP_COSH] = coshl,   [OP_TANH] = tanhl,
        [OP_ASINH] = asinhl,     [OP_ACOSH] = acoshl, [OP_ATANH] = atanhl, [OP_ERF] = erfl,
        [OP_ERFC] = erfcl,
    };

    switch (operation->op) {
    case OP_REAL:
    case OP_CONJ:
        return a;
    case OP_IMAG:
        return 0;
    case OP_NEGATE:
        return -a;
    case OP_SIGN:
        return a == 0 || isnan(a) ? a : copysignl(1, a);
    case OP_SQUARE:
        return a * a;
    case OP_RSQRT:
        return 1 / sqrtl(a);
    case OP_LOGISTIC:
        return 1 / (1 + expl(-a));
    case OP_LGAMMA:
        return lgammal_r(a, &(int){0});
    case OP_ERF_INV:
        return exact_erf_inv(a);
    case OP_DIGAMMA:
        return exact_digamma(a);
    case OP_BESSEL_I1E:
        return exact_bessel_i1e(a);
    case OP_REDUCE_PRECISION:
        return reduce_precision(operation, a);
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_REMAINDER:
        return fmodl(a, b);
    case OP_POWER:
        return powl(a, b);
    case OP_ATAN2:
        return atan2l(a, b);
    case OP_POLYGAMMA:
        return exact_polygamma(a, b).value;
    case OP_ZETA:
        return exact_zeta(a, b).value;
    case OP_NEXT_AFTER:
        return next_after(operation->type, rounded_to(operation->type, a),
                          rounded_to(operation->type, b));
    case OP_MAXIMUM:
        return isnan(a) || isnan(b) ? NAN : total_order(a, b) > 0 ? a : b;
    case OP_MINIMUM:
        return isnan(a) || isnan(b) ? NAN : total_order(a, b) < 0 ? a : b;
    default:
        return functions[operation->op](a);
    }
}

/* ---- Complex numbers ---- */

static long double complex_order(long double complex a, long double complex b) {
    long double order = real_order(creall(a), creall(b));
    return order == 0 ? real_order(cimagl(a), cimagl(b)) : order;
}

static long double complex complex_power(long double complex a, long double complex b) {
    if (b == 0)
        return 1;
    return a == 0 && creall(b) > 0 ? 0 : cexpl(b * clogl(a));
}

static long double complex apply_to_complexes(enum op op, long double complex a,
                                              long double complex b) {
    static long double complex (*const functions[OP_COUNT])(long double complex) = {
        [OP_CONJ] = conjl,  [OP_SQRT] = csqrtl,   [OP_EXP] = cexpl,     [OP_LOG] = clogl,
        [OP_SIN] = csinl,   [OP_COS] = ccosl,     [OP_TAN] = ctanl,     [OP_ASIN] = casinl,
        [OP_ACOS] = cacosl, [OP_ATAN] = catanl,   [OP_SINH] = csinhl,   [OP_COSH] = ccoshl,
        [OP_TANH] = ctanhl, [OP_ASINH] = casinhl, [OP_ACOSH] = cacoshl, [OP_ATANH] = catanhl,
    };

    switch (op) {
    case OP_REAL:
        return creall(a);
    case OP_IMAG:
        return cimagl(a);
    case OP_ABS:
        return cabsl(a);
    case OP_NEGATE:
        return -a;
    case OP_SIGN:
        return a == 0 ? a : a / cabsl(a);
    case OP_SQUARE:
        return a * a;
    case OP_RSQRT:
        return 1 / csqrtl(a);
    case OP_CBRT:
        return complex_power(a, 1.0L / 3);
    case OP_EXPM1:
        return cabsl(a) < 1 ? 2 * cexpl(a / 2) * csinhl(a / 2) : cexpl(a) - 1;
    case OP_LOG1P:
        return cabsl(a) < 0.5L ? 2 * catanhl(a / (2 + a)) : clogl(1 + a);
    case OP_LOGISTIC:
        return 1 / (1 + cexpl(-a));
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_POWER:
        return complex_power(a, b);
    case OP_ATAN2:
        return -I * clogl((b + I * a) / csqrtl(a * a + b * b));
    case OP_MAXIMUM:
        return complex_order(a, b) < 0 ? b : a;
    case OP_MINIMUM:
        return complex_order(a, b) > 0 ? b : a;
    default:
        return functions[op](a);
    }
}

struct scalar apply_exactly(const struct operation *operation, const struct scalar *operands) {
    struct scalar a = operands[0], b = operands[operation->operand_count - 1];
    dotrt_type type = operation->type;

    if (type_is_exact(type)) {
        wide_int result = apply_to_integers(operation, number_of(type, a), number_of(type, b));
        return (struct scalar){.integer = integer_wrap(operation->result_type, (uint64_t)result)};
    }

    if (operation->op == OP_COMPARE) {
        bool total = operation->attributes->comparison == COMPARISON_TOTAL_ORDER;
        long double order =
            total ? total_order(a.real, b.real) : complex_order(as_complex(a), as_complex(b));
        return (struct scalar){.integer = compare(operation->attributes->direction, order)};
    }

    if (operation->op == OP_IS_FINITE)
        return (struct scalar){.integer = isfinite(a.real) != 0};
    if (operation->op == OP_COMPLEX)
        return (struct scalar){.real = a.real, .imag = b.real};
    if (type_kind(type) == KIND_COMPLEX)
        return from_complex(apply_to_complexes(operation->op, as_complex(a), as_complex(b)));
    return (struct scalar){.real = apply_to_reals(operation, a.real, b.real)};
}
