/* Evaluates the special functions in long double, by series and quadrature. */
#include "ir/reference/special.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "base/numbers.h"

#define PI 3.14159265358979323846264338327950288L

enum {
    DIRECT_TERMS = 32,
    NEWTON_STEPS = 100,
    QUADRATURE_STEPS = 48,
};

/* The Bernoulli numbers B(2), B(4) and so on. */
static const long double bernoulli_numbers[] = {
    1.0L / 6, -1.0L / 30, 1.0L / 42, -1.0L / 30, 5.0L / 66, -691.0L / 2730, 7.0L / 6,
};

/* erf is concave for positive arguments, so Newton's method rises monotonically from zero to the
 * root. */
long double exact_erf_inv(long double x) {
    long double size = fabsl(x), root = 0;
    if (!(size < 1))
        return size == 1 ? x * INFINITY : NAN;

    for (int i = 0; i < NEWTON_STEPS; i++) {
        long double missing = size < 0.5L ? size - erfl(root) : erfcl(root) - (1 - size);
        long double step = missing * expl(root * root) * sqrtl(PI) / 2;

        root += step;
        if (step <= root * LDBL_EPSILON)
            break;
    }
    return copysignl(root, x);
}

/* Integrates x / pi * exp(x cos t - x) * sin(t)^2 from 0 to pi, as far as the integrand is not
 * negligible. On such an integrand the trapezoid rule converges geometrically. */
long double exact_bessel_i1e(long double x) {
    if (isinf(x))
        return 1 / x;

    long double step = fminl(PI, 20 / sqrtl(fabsl(x))) / QUADRATURE_STEPS;
    long double sum = 0;

    for (int i = 1; i < QUADRATURE_STEPS; i++) {
        long double sine = sinl(i * step), half_sine = sinl(i * step / 2);
        sum += expl(-2 * fabsl(x) * half_sine * half_sine) * sine * sine;
    }
    return x / PI * sum * step;
}

long double exact_digamma(long double x) {
    if (x <= 0)
        return x == floorl(x) ? NAN : exact_digamma(1 - x) - PI / tanl(PI * remainderl(x, 1));

    long double start = x + DIRECT_TERMS, power = 1;
    long double sum = logl(start) - 1 / (2 * start);

    for (int i = 0; i < COUNT_OF(bernoulli_numbers); i++) {
        power *= start * start;
        sum -= bernoulli_numbers[i] / ((2 * i + 2) * power);
    }
    for (int k = DIRECT_TERMS - 1; k >= 0; k--)
        sum -= 1 / (x + k);
    return sum;
}

/* Describes the terms exp(log_weight) / x^(order + 1). The numerator and the denominator may each
 * be out of range, so the terms are computed in logarithms. */
struct powers {
    long double order, log_weight;
};

static long double term_at(struct powers powers, long double x) {
    return expl(powers.log_weight - (x == 1 ? 0 : (powers.order + 1) * logl(x)));
}

/* Sums the terms at q, q + 1 and so on, for a positive q, with the Euler-Maclaurin formula for the
 * tail. */
static long double sum_from(struct powers powers, long double q) {
    long double start = q + DIRECT_TERMS, last = term_at(powers, start);
    long double sum = 0;

    for (int k = 0; k < DIRECT_TERMS; k++)
        sum += term_at(powers, q + k);
    if (last == 0 || isinf(sum))
        return sum;

    long double tail = start / powers.order + 0.5L;
    long double derivative = start / powers.order;

    for (int i = 0; i < COUNT_OF(bernoulli_numbers); i++) {
        for (int k = 2 * i; k < 2 * i + 2; k++)
            derivative *= (powers.order + k) / ((k + 1) * start);
        tail += bernoulli_numbers[i] * derivative;
    }
    return sum + last * tail;
}

static struct series plain(long double value) {
    return (struct series){value, fabsl(value)};
}

static struct series sum_from_anywhere(struct powers powers, long double q) {
    if (q > 0)
        return plain(sum_from(powers, q));
    if (!isfinite(q) || fmodl(powers.order, 1) != 0)
        return plain(NAN);

    bool odd_powers = fmodl(powers.order, 2) == 0;
    long double above = q - floorl(q), below = ceill(q) - q;
    if (above == 0)
        return plain(odd_powers ? NAN : INFINITY);

    /* If q is halfway between two integers, odd powers cancel in pairs. */
    long double beyond = sum_from(powers, 1 - q);
    if (odd_powers && above == below)
        return plain(beyond);

    long double sign = odd_powers ? -1 : 1;
    long double positives = sum_from(powers, above), negatives = sum_from(powers, below);
    if (isinf(positives + negatives))
        return plain(above < below ? INFINITY : sign * INFINITY);
    return (struct series){positives + sign * (negatives - beyond), positives + negatives};
}

struct series exact_zeta(long double s, long double q) {
    if (!(s > 1))
        return plain(s == 1 ? INFINITY : NAN);
    return sum_from_anywhere((struct powers){.order = s - 1}, q);
}

struct series exact_polygamma(long double n, long double x) {
    if (n == 0)
        return plain(exact_digamma(x));
    if (n < 0 || fmodl(n, 1) != 0)
        return plain(NAN);

    struct series sum = sum_from_anywhere((struct powers){n, lgammal_r(n + 1, &(int){0})}, x);
    sum.value *= fmodl(n, 2) == 0 ? -1 : 1;
    return sum;
}
