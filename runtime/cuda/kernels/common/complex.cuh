// The elementwise operations on complex numbers. Both types are held as c128.
#pragma once

#include "common/math.cuh"

inline c128 operator+(c128 a, c128 b) {
    return {a.real + b.real, a.imag + b.imag};
}
inline c128 operator-(c128 a, c128 b) {
    return {a.real - b.real, a.imag - b.imag};
}
inline c128 operator-(c128 a) {
    return {-a.real, -a.imag};
}

inline c128 operator*(c128 a, c128 b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// Smith's division, which does not overflow on the way to a finite quotient.
inline c128 operator/(c128 a, c128 b) {
    if (b.real == 0 && b.imag == 0)
        return {a.real / b.real, a.imag / b.real};

    if (fabs(b.real) < fabs(b.imag)) {
        a = {a.imag, -a.real};
        b = {b.imag, -b.real};
    }

    double ratio = b.imag / b.real;
    double size = b.real + b.imag * ratio;
    return {(a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size};
}

template <class Part>
struct complex_math {
    using held = c128;

    template <class Number>
    static c128 from(Number a) {
        return {Part(a), 0};
    }
    static c128 from(c128 a) { return {Part(a.real), Part(a.imag)}; }

    static c128 one() { return {1, 0}; }
    static c128 times_i(c128 a) { return {-a.imag, a.real}; }
    static c128 over_i(c128 a) { return {a.imag, -a.real}; }
    static bool is_zero(c128 a) { return a.real == 0 && a.imag == 0; }
    static bool has_nan(c128 a) { return a.real != a.real || a.imag != a.imag; }
    static bool is_less(c128 a, c128 b) {
        return a.real == b.real ? a.imag < b.imag : a.real < b.real;
    }

    static Part op_real(c128 a) { return Part(a.real); }
    static Part op_imag(c128 a) { return Part(a.imag); }
    static Part op_abs(c128 a) { return Part(hypot(a.real, a.imag)); }
    static c128 op_conj(c128 a) { return {a.real, -a.imag}; }
    static c128 op_negate(c128 a) { return -a; }
    static c128 op_sign(c128 a) { return is_zero(a) ? a : a / c128{hypot(a.real, a.imag), 0}; }
    static c128 op_square(c128 a) { return a * a; }
    static c128 op_add(c128 a, c128 b) { return a + b; }
    static c128 op_subtract(c128 a, c128 b) { return a - b; }
    static c128 op_multiply(c128 a, c128 b) { return a * b; }
    static c128 op_divide(c128 a, c128 b) { return a / b; }
    static c128 op_maximum(c128 a, c128 b) { return has_nan(b) || is_less(a, b) ? b : a; }
    static c128 op_minimum(c128 a, c128 b) { return has_nan(b) || is_less(b, a) ? b : a; }
    static c128 op_clamp(c128 low, c128 a, c128 high) {
        return op_minimum(op_maximum(a, low), high);
    }

    static u32 op_compare(direction asked, c128 a, c128 b) {
        return holds(asked, is_less(a, b), a.real == b.real && a.imag == b.imag, is_less(b, a));
    }

    static c128 op_sqrt(c128 a) {
        double larger = sqrt(fabs(a.real) / 2 + hypot(a.real, a.imag) / 2);
        double smaller = larger == 0 ? 0 : fabs(a.imag) / larger / 2;

        if (a.real < 0)
            return {smaller, copysign(larger, a.imag)};
        return {larger, copysign(smaller, a.imag)};
    }

    static c128 op_exponential(c128 a) {
        return {exp(a.real) * cos(a.imag), a.imag == 0 ? a.imag : exp(a.real) * sin(a.imag)};
    }

    static c128 op_exponential_minus_one(c128 a) {
        double half_sine = sin(a.imag / 2);
        return {expm1(a.real) * cos(a.imag) - 2 * half_sine * half_sine, exp(a.real) * sin(a.imag)};
    }

    static c128 op_log(c128 a) { return {log(hypot(a.real, a.imag)), atan2(a.imag, a.real)}; }

    static c128 op_log_plus_one(c128 a) {
        if (hypot(a.real, a.imag) > 0.5)
            return op_log({1 + a.real, a.imag});
        return {log1p(a.real * (2 + a.real) + a.imag * a.imag) / 2, atan2(a.imag, 1 + a.real)};
    }

    static c128 op_power(c128 a, c128 b) {
        if (is_zero(b))
            return one();
        return is_zero(a) && b.real > 0 ? c128{0, 0} : op_exponential(b * op_log(a));
    }

    static c128 op_rsqrt(c128 a) { return one() / op_sqrt(a); }
    static c128 op_cbrt(c128 a) { return op_power(a, {1.0 / 3, 0}); }
    static c128 op_sinh(c128 a) { return {sinh(a.real) * cos(a.imag), cosh(a.real) * sin(a.imag)}; }
    static c128 op_cosh(c128 a) { return {cosh(a.real) * cos(a.imag), sinh(a.real) * sin(a.imag)}; }
    static c128 op_sine(c128 a) { return over_i(op_sinh(times_i(a))); }
    static c128 op_cosine(c128 a) { return op_cosh(times_i(a)); }
    static c128 op_tan(c128 a) { return over_i(op_tanh(times_i(a))); }

    static c128 op_logistic(c128 a) {
        c128 small = op_exponential(a.real < 0 ? a : -a);
        return (a.real < 0 ? small : one()) / (one() + small);
    }

    static c128 op_tanh(c128 a) {
        if (fabs(a.real) > 40)
            return {copysign(1.0, a.real), 2 * sin(2 * a.imag) * exp(-2 * fabs(a.real))};
        return op_sinh(a) / op_cosh(a);
    }

    // The inverse functions are Kahan's forms, which keep the sign of zero on the branch cuts.
    static c128 op_asin(c128 a) {
        c128 below = op_sqrt({1 - a.real, -a.imag}), above = op_sqrt({1 + a.real, a.imag});
        return {atan2(a.real, (below * above).real), asinh((op_conj(below) * above).imag)};
    }

    static c128 op_acos(c128 a) {
        c128 below = op_sqrt({1 - a.real, -a.imag}), above = op_sqrt({1 + a.real, a.imag});
        return {2 * atan2(below.real, above.real), asinh((op_conj(above) * below).imag)};
    }

    static c128 op_acosh(c128 a) {
        c128 below = op_sqrt({a.real - 1, a.imag}), above = op_sqrt({a.real + 1, a.imag});
        return {asinh((op_conj(below) * above).real), 2 * atan2(below.imag, above.real)};
    }

    static c128 op_atanh(c128 a) {
        c128 twice = op_log_plus_one(a) - op_log_plus_one(-a);
        return {twice.real / 2, twice.imag / 2};
    }

    static c128 op_asinh(c128 a) { return over_i(op_asin(times_i(a))); }
    static c128 op_atan(c128 a) { return over_i(op_atanh(times_i(a))); }
    static c128 op_atan2(c128 y, c128 x) {
        return over_i(op_log((x + times_i(y)) / op_sqrt(x * x + y * y)));
    }
};

template <>
struct math<c64> : complex_math<float> {};
template <>
struct math<c128> : complex_math<double> {};
