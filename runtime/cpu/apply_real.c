#include "runtime/cpu/block.h"

#include <tgmath.h>

/* Integers that are in the order -NaN, -inf, ..., -0, +0, ..., +inf, +NaN. */
static inline int64_t total_order_key(double value) {
    union {
        double value;
        int64_t bits;
    } both = {value};
    return both.bits < 0 ? both.bits ^ INT64_MAX : both.bits;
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

#define REAL float
#define FIELD floats
#define NAMED(name) name##_floats
#include "runtime/cpu/apply_real.h"
#undef REAL
#undef FIELD
#undef NAMED

#define REAL double
#define FIELD doubles
#define NAMED(name) name##_doubles
#include "runtime/cpu/apply_real.h"
