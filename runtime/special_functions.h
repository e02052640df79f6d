/* The special functions that neither libm nor CUDA's math library has. This header compiles as C
 * and as CUDA, and computes in double for every element type. */
#pragma once

#ifdef __CUDACC_RTC__
/* Otherwise an unrolled kernel would inline a copy for each element that a thread computes. */
#define SPECIAL_FUNCTION static __noinline__
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_PI 3.14159265358979323846
#else
#include <math.h>
#include <stdbool.h>
#define SPECIAL_FUNCTION static inline
#endif

enum {
    SUMMED_TERMS = 10, /* after these, the asymptotic series are as accurate as a double */
    BERNOULLI_TERMS = 8,
    BESSEL_ASYMPTOTIC_FROM = 20,
    LARGEST_FACTORIAL = 170,
};

/* False for the infinities. */
static inline bool is_whole(double x) {
    return x - floor(x) == 0;
}

/* The Bernoulli number B(2k), for k from 1. */
static inline double bernoulli(int k) {
    const double numbers[BERNOULLI_TERMS] = {
        1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510,
    };
    return numbers[k - 1];
}

/* ---- Digamma ---- */

static inline double digamma_of_positive(double x) {
    double skipped = 0, series = 0;

    while (x < SUMMED_TERMS) {
        skipped += 1 / x;
        x += 1;
    }

    double inverse_square = 1 / (x * x);
    for (int k = BERNOULLI_TERMS; k > 0; k--)
        series = (series + bernoulli(k) / (2 * k)) * inverse_square;
    return log(x) - 0.5 / x - series - skipped;
}

SPECIAL_FUNCTION double series_digamma(double x) {
    if (x <= 0 && x == floor(x))
        return NAN;

    double reflection = x < 0 ? M_PI / tan(M_PI * (x - rint(x))) : 0;
    return digamma_of_positive(x < 0 ? 1 - x : x) - reflection;
}

/* ---- Zeta and polygamma: the sum of (q + k)^-(n + 1) over k from 0, and n! times it ---- */

/* Returns the sum times q^n, which cannot overflow. The tail uses the Euler-Maclaurin formula. */
static inline double scaled_power_sum(double n, double q) {
    double sum = 0, term = 1;

    for (int k = 1; k <= SUMMED_TERMS; k++) {
        sum += term;
        term = exp(-(n + 1) * log1p(k / q));
        if (term == 0)
            return sum / q;
    }

    double start = q + SUMMED_TERMS;
    double factor = term * ((n + 1) / start) / 2;
    double corrections = term / 2;

    for (int k = 1; k <= BERNOULLI_TERMS; k++) {
        corrections += bernoulli(k) * factor;
        factor *= (n + 2 * k) / start * ((n + 2 * k + 1) / start) / ((2 * k + 1) * (2 * k + 2));
    }
    return (sum + corrections) / q + term * (start / q) / n;
}

/* The logarithm of n! / q^n, by Stirling's series, for an n whose factorial overflows. */
static inline double log_factorial_over_power(double n, double q) {
    double series = (1.0 / 12 - 1 / (360 * n * n)) / n;
    return n * (log(n / q) - 1) + (log(2 * M_PI) + log(n)) / 2 + series;
}

SPECIAL_FUNCTION double positive_power_sum(double n, double q, bool with_factorial) {
    if (isinf(q))
        return 0;

    double scaled = scaled_power_sum(n, q);
    if (isinf(scaled))
        return scaled;
    if (with_factorial && n > LARGEST_FACTORIAL)
        return exp(log_factorial_over_power(n, q) + log(scaled));

    double factorial = 1;
    for (int k = 2; with_factorial && k <= n; k++)
        factorial *= k;

    /* The whole power might underflow where the result does not. */
    double root = pow(q, -n / 2);
    return factorial * root * scaled * root;
}

/* The terms below zero and above zero are each rewritten as sums with a positive q, so the time
 * does not grow with -q. */
static inline double power_sum(double n, double q, bool with_factorial) {
    if (q > 0)
        return positive_power_sum(n, q, with_factorial);
    if (!is_whole(n) || !isfinite(q))
        return NAN;

    double sign = is_whole(n / 2) ? -1 : 1; /* of the terms below zero */
    double above = q - floor(q), below = ceil(q) - q;
    if (above == 0)
        return sign > 0 ? INFINITY : NAN;

    double beyond = sign * positive_power_sum(n, 1 - q, with_factorial);
    if (above == below && sign < 0)
        return -beyond;

    double upper = positive_power_sum(n, above, with_factorial);
    double lower = sign * positive_power_sum(n, below, with_factorial);
    if (isinf(upper) || isinf(lower))
        return above < below ? upper : lower;
    return upper + lower - beyond;
}

SPECIAL_FUNCTION double series_zeta(double s, double q) {
    if (s == 1)
        return INFINITY;
    return s > 1 ? power_sum(s - 1, q, false) : NAN;
}

SPECIAL_FUNCTION double series_polygamma(double n, double x) {
    if (n == 0)
        return series_digamma(x);
    if (n < 0 || !is_whole(n))
        return NAN;
    return (is_whole(n / 2) ? -1 : 1) * power_sum(n, x, true);
}

/* ---- The Bessel function I1(x), times exp(-|x|) ---- */

static inline double bessel_near_zero(double x) {
    double term = 1, sum = 1;

    for (int k = 1; term > 1e-17 * sum; k++) {
        term *= x * x / (4 * k * (k + 1));
        sum += term;
    }
    return sum * exp(-x) * x / 2;
}

static inline double bessel_far_out(double x) {
    double term = 1, corrections = 0;

    for (int k = 1; fabs(term) > 1e-17; k++) {
        term *= ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * x);
        corrections += term;
    }
    return (1 + corrections) / sqrt(2 * M_PI) / sqrt(x);
}

SPECIAL_FUNCTION double series_bessel_i1e(double x) {
    double size = fabs(x);
    return copysign(size < BESSEL_ASYMPTOTIC_FROM ? bessel_near_zero(size) : bessel_far_out(size),
                    x);
}
