/* Elementwise operations on blocks of complex numbers, and the table of libm's functions. */
#include "runtime/cpu/pointwise/block.h"

#include <math.h>

/* Orders by the real part, and then by the imaginary part. */
static bool is_less(double complex a, double complex b) {
    return creal(a) == creal(b) ? cimag(a) < cimag(b) : creal(a) < creal(b);
}

static bool has_nan(double complex z) {
    return isnan(creal(z)) || isnan(cimag(z));
}

static double complex larger(double complex a, double complex b) {
    return has_nan(b) || is_less(a, b) ? b : a;
}

static double complex smaller(double complex a, double complex b) {
    return has_nan(b) || is_less(b, a) ? b : a;
}

/* These two stay accurate near zero, where exp(z) - 1 and log(1 + z) cancel. */
static double complex exp_minus_one(double complex z) {
    double half_sine = sin(cimag(z) / 2);
    return make_complex(expm1(creal(z)) * cos(cimag(z)) - 2 * half_sine * half_sine,
                        exp(creal(z)) * sin(cimag(z)));
}

static double complex log_plus_one(double complex z) {
    double x = creal(z), y = cimag(z);
    if (cabs(z) > 0.5)
        return clog(make_complex(1 + x, y));
    return make_complex(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));
}

static double complex logistic(double complex z) {
    double complex small = cexp(creal(z) < 0 ? z : -z);
    return (creal(z) < 0 ? small : 1) / (1 + small);
}

static double complex power(double complex base, double complex exponent) {
    if (exponent == 0)
        return 1;
    return base == 0 && creal(exponent) > 0 ? 0 : cpow(base, exponent);
}

static double complex angle(double complex y, double complex x) {
    return -I * clog((x + I * y) / csqrt(x * x + y * y));
}

static void take_parts(struct block *result, const struct node *node, struct block_operands in) {
    for (int i = 0; i < in.count; i++) {
        double complex z = in.a->complexes[i];
        double part = node->op == OP_ABS ? cabs(z) : node->op == OP_REAL ? creal(z) : cimag(z);
        block_set(result, node->type, i, (struct scalar){.real = part});
    }
}

const struct math_function math_functions[OP_COUNT] = {
    [OP_SQRT] = {.complexes = csqrt},
    [OP_CBRT] = {cbrtf, cbrt},
    [OP_EXP] = {.complexes = cexp},
    [OP_EXPM1] = {expm1f, expm1, exp_minus_one},
    [OP_LOG] = {logf, log, clog},
    [OP_LOG1P] = {log1pf, log1p, log_plus_one},
    [OP_LOGISTIC] = {.complexes = logistic},
    [OP_SIN] = {sinf, sin, csin},
    [OP_COS] = {cosf, cos, ccos},
    [OP_TAN] = {tanf, tan, ctan},
    [OP_ASIN] = {asinf, asin, casin},
    [OP_ACOS] = {acosf, acos, cacos},
    [OP_ATAN] = {atanf, atan, catan},
    [OP_SINH] = {sinhf, sinh, csinh},
    [OP_COSH] = {coshf, cosh, ccosh},
    [OP_TANH] = {.complexes = ctanh},
    [OP_ASINH] = {asinhf, asinh, casinh},
    [OP_ACOSH] = {acoshf, acosh, cacosh},
    [OP_ATANH] = {atanhf, atanh, catanh},
    [OP_ERFC] = {erfcf, erfc},
};

void apply_to_complexes(struct block *result, const struct node *node,
                        const struct block_operands *operands) {
    struct block_operands in = *operands;
    const double complex *a = in.a->complexes, *b = in.b->complexes, *c = in.c->complexes;

    switch (node->op) {
    case OP_NEGATE:
        EACH(complexes, -a[i]);
    case OP_CONJ:
        EACH(complexes, conj(a[i]));
    case OP_SIGN:
        EACH(complexes, a[i] == 0 ? a[i] : a[i] / cabs(a[i]));
    case OP_SQUARE:
        EACH(complexes, a[i] * a[i]);
    case OP_RSQRT:
        EACH(complexes, 1 / csqrt(a[i]));
    case OP_CBRT:
        EACH(complexes, power(a[i], 1.0 / 3));
    case OP_ADD:
        EACH(complexes, a[i] + b[i]);
    case OP_SUBTRACT:
        EACH(complexes, a[i] - b[i]);
    case OP_MULTIPLY:
        EACH(complexes, a[i] * b[i]);
    case OP_DIVIDE:
        EACH(complexes, a[i] / b[i]);
    case OP_POWER:
        EACH(complexes, power(a[i], b[i]));
    case OP_ATAN2:
        EACH(complexes, angle(a[i], b[i]));
    case OP_MAXIMUM:
        EACH(complexes, larger(a[i], b[i]));
    case OP_MINIMUM:
        EACH(complexes, smaller(a[i], b[i]));
    case OP_SELECT:
        EACH(complexes, in.a->integers[i] ? b[i] : c[i]);
    case OP_CLAMP:
        EACH(complexes, smaller(larger(b[i], a[i]), c[i]));
    case OP_COMPARE:
        EACH(integers, comparison_holds(node->attributes.direction, is_less(a[i], b[i]),
                                        a[i] == b[i], is_less(b[i], a[i])));
    case OP_ABS:
    case OP_REAL:
    case OP_IMAG:
        take_parts(result, node, in);
        break;
    default:
        EACH(complexes, math_functions[node->op].complexes(a[i]));
    }
}
