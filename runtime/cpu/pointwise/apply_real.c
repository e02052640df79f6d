/* Elementwise operations on blocks of real numbers: the helpers, and the two instantiations of
 * apply_real.h. */
#include "runtime/cpu/pointwise/block.h"

#include <tgmath.h>

#include "runtime/cpu/pointwise/functions.h"
#include "runtime/special_functions.h"

/* Maps a float to an integer that sorts as -NaN, -inf, ..., -0, +0, ..., +inf, +NaN. */
static inline int64_t total_order_key(double value) {
    int64_t bits = (int64_t)(union double_bits){value}.bits;
    return bits < 0 ? bits ^ INT64_MAX : bits;
}

static double reduce_precision(double value, const struct node *node) {
    struct precision_limits limits = precision_limits(node);
    if (!isfinite(value) || value == 0)
        return value;

    int exponent = ilogb(value) < limits.lowest_exponent ? limits.lowest_exponent : ilogb(value);
    int shift = limits.mantissa_bits - exponent;
    double rounded = ldexp(rint(ldexp(value, shift)), -shift);

    if (fabs(rounded) >= limits.overflow)
        return copysign(INFINITY, value);
    return fabs(rounded) < limits.underflow ? copysign(0.0, value) : rounded;
}

/* Operands may be held more precisely than their type, so they are rounded to it first. */
static double next_after(double a, double b, dotrt_type type) {
    uint64_t bits = float_encode(type, a);

    if (isnan(a) || isnan(b))
        return NAN;
    if (a == b)
        return b;
    if (a == 0)
        return copysign(type_smallest(type), b);

    /* Some types have NaN in the place of negative zero. */
    double next = float_decode(type, (a < b) == (a > 0) ? bits + 1 : bits - 1);
    return isnan(next) ? 0 : next;
}

/* Winitzki's approximation, which is good to three digits but cancels near zero. */
static double guess_erf_inv(double x) {
    if (x < 0.25)
        return x / M_2_SQRTPI;

    double logarithm = log((1 - x) * (1 + x));
    double middle = M_2_PI / 0.147 + logarithm / 2;
    return sqrt(sqrt(middle * middle - logarithm / 0.147) - middle);
}

/* Refines the guess by Halley's method, each step of which triples the correct digits. */
static double erf_inv(double x) {
    double size = fabs(x);
    if (!(size < 1))
        return size == 1 ? x * INFINITY : NAN;

    double root = guess_erf_inv(size);
    for (int i = 0; i < 3; i++) {
        double excess = size < 0.5 ? erf(root) - size : (1 - size) - erfc(root);
        double step = excess * exp(root * root) / M_2_SQRTPI;
        root -= step / (1 + root * step);
    }
    return copysign(root, x);
}

#define REAL float
#define FIELD floats
#define NAMED(name) name##_floats
#define EXP exp_of_float
#define TANH tanh_of_float
#define ERF erf_of_float
#include "runtime/cpu/pointwise/apply_real.h"
#undef REAL
#undef FIELD
#undef NAMED
#undef EXP
#undef TANH
#undef ERF

#define REAL double
#define FIELD doubles
#define NAMED(name) name##_doubles
#define EXP exp_of_double
#define TANH tanh_of_double
#define ERF erf
#include "runtime/cpu/pointwise/apply_real.h"
