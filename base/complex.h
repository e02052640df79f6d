/* Complex numbers from their parts. C11's CMPLX is missing where clang meets older C libraries, and
 * `real + imag * I` turns an infinite part into NaN. */
#pragma once

#include <complex.h>

static inline double complex make_complex(double real, double imag) {
    return __builtin_complex(real, imag);
}

static inline long double complex make_long_complex(long double real, long double imag) {
    return __builtin_complex(real, imag);
}
