/* exp and tanh in f32 and f64, and erf in f32, without calls or branches, so that loops over them
 * vectorise. Each function is within 3 ulp for every argument. */
#pragma once

#include <math.h>

#include "base/numbers.h"
#include "runtime/cpu/pointwise/halves.h"

/* ---- f32 ------------------------------------------------------------------------------------- */

/* e^x as 2^exponent * (1 + fraction). */
struct power {
    int32_t exponent;
    float fraction;
};

/* Valid for magnitudes up to 170. This is Cody-Waite range reduction: the high part of log 2 has
 * few bits, so its multiples are exact. */
static inline struct power power_of_e(float x) {
    const float rounder = 0x1.8p23f, log_2_high = 0x1.62e4p-1f, log_2_low = 0x1.7f7d1cp-20f;

    float rounded = x * (float)M_LOG2E + rounder, n = rounded - rounder;
    float r = x - n * log_2_high - n * log_2_low;

    /* Taylor's series, in pairs of terms, which shortens the chain of dependent operations. */
    float s = r * r, tail = 1.f / 24 + r * (1.f / 120) + s * (1.f / 720 + r * (1.f / 5040));

    return (struct power){(int32_t)(bits_of_float(rounded) - bits_of_float(rounder)),
                          r + s * (0.5f + r * (1.f / 6) + s * tail)};
}

static inline float two_to_the(int32_t exponent) {
    return float_from_bits((uint32_t)(exponent + 127) << 23);
}

/* The scale is split in two factors to reach both subnormals and overflow. A NaN passes through the
 * clamps. */
static inline float exp_of_float(float x) {
    x = x > 89 ? 89 : x;
    x = x < -104 ? -104 : x;

    struct power power = power_of_e(x);
    int32_t half = power.exponent >> 1;
    return (1 + power.fraction) * two_to_the(half) * two_to_the(power.exponent - half);
}

/* Computed from e^2x - 1, which does not cancel near zero. */
static inline float tanh_of_float(float x) {
    float size = fabsf(x) > 10 ? 10 : fabsf(x);
    struct power power = power_of_e(2 * size);

    float scale = two_to_the(power.exponent);
    float grown = scale * power.fraction + (scale - 1);
    return copysignf(grown / (grown + 2), x);
}

/* Both polynomials are minimax fits: of erf(x) / x - 1 below 1, and of log(erfc(x)) from 1 to 4,
 * beyond which erf rounds to 1. */
static inline float erf_of_float(float x) {
    float size = fabsf(x) > 4 ? 4 : fabsf(x), s = x * x, t = size - 1;

    float near = -0.0267113019f + s * (0.00491754059f + s * -0.00056313735f);
    near = 0.128379121f + s * (-0.37612325f + s * (0.112801798f + s * near));

    float far = -0.0410259627f + t * (0.00902605336f + t * -0.00115043554f);
    struct power power =
        power_of_e(-1.84960556f + t * (-2.63895845f + t * (-0.843226969f + t * far)));
    far = 1 - (1 + power.fraction) * two_to_the(power.exponent);

    return size < 1 ? x + x * near : copysignf(far, x);
}

/* ---- f64, by the same methods ---------------------------------------------------------------- */

/* The exponent is held as a double, and an addition moves it into the low bits, because vector
 * instructions before AVX-512 cannot convert to 64-bit integers. */
struct power_f64 {
    double exponent, fraction;
};

static const double rounder_f64 = 0x1.8p52;

static inline double rounded_to_whole(double x) {
    return x + rounder_f64 - rounder_f64;
}

static inline struct power_f64 power_of_e_f64(double x) {
    const double log_2_high = 0x1.62e42feep-1, log_2_low = 0x1.a39ef35793c76p-33;

    double n = rounded_to_whole(x * M_LOG2E);
    double r = x - n * log_2_high - n * log_2_low;

    /* Taylor's series, up to the 13th power. */
    double tail = 1. / 39916800 + r * (1. / 479001600 + r * (1. / 6227020800));
    tail = 1. / 40320 + r * (1. / 362880 + r * (1. / 3628800 + r * tail));
    tail = 1. / 24 + r * (1. / 120 + r * (1. / 720 + r * (1. / 5040 + r * tail)));

    return (struct power_f64){n, r + r * r * (0.5 + r * (1. / 6 + r * tail))};
}

static inline double two_to_the_f64(double exponent) {
    union double_bits power = {exponent + (rounder_f64 + 1023)};
    power.bits <<= 52;
    return power.value;
}

static inline double exp_of_double(double x) {
    x = x > 710 ? 710 : x;
    x = x < -746 ? -746 : x;

    struct power_f64 power = power_of_e_f64(x);
    double half = rounded_to_whole(power.exponent / 2);
    return (1 + power.fraction) * two_to_the_f64(half) * two_to_the_f64(power.exponent - half);
}

static inline double tanh_of_double(double x) {
    double size = fabs(x) > 20 ? 20 : fabs(x);
    struct power_f64 power = power_of_e_f64(2 * size);

    double scale = two_to_the_f64(power.exponent);
    double grown = scale * power.fraction + (scale - 1);
    return copysign(grown / (grown + 2), x);
}
