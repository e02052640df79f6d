/* The special functions that libm lacks, by slow and plain methods. Their poles and domains are
 * XLA's. */
#pragma once

long double exact_erf_inv(long double x);
long double exact_bessel_i1e(long double x);
long double exact_digamma(long double x);

struct series {
    long double value;
    long double magnitudes; /* the sum of the terms' magnitudes, since terms may cancel */
};

struct series exact_zeta(long double s, long double q);
struct series exact_polygamma(long double n, long double x);
