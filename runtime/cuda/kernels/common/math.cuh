// The elementwise operations, with StableHLO's semantics. `math<T>::op_add` adds two held values of
// type T, and `math<T>::from` converts any held value to T.
#pragma once

#include "common/types.cuh"

template <class T>
struct math;

// In the order of HLO's comparison directions.
enum direction {
    EQ,
    NE,
    GE,
    GT,
    LE,
    LT
};

inline u32 holds(direction asked, bool less, bool equal, bool greater) {
    bool answers[] = {equal, !equal, greater || equal, greater, less || equal, less};
    return answers[asked];
}

// The error is at most 2 ulp. This is div.full written out, so that the compiler can share the work
// on a divisor between many quotients.
inline float divide_approx(float a, float b) {
    float scale = fabsf(b) > 0x1p126f ? 0.25f : fabsf(b) < 0x1p-126f ? 0x1p24f : 1;
    return a * scale * reciprocal_approx(b * scale);
}

// ---- Integers: held in 32 or 64 bits, and wrapped after every operation ----

template <class Held, class Unsigned, int Bits>
struct integer_math {
    using held = Held;
    static constexpr int unused = 8 * sizeof(Held) - Bits;
    static constexpr bool is_signed = Held(-1) < Held(1);
    static constexpr Held highest = Held(~Unsigned(0) >> (unused + is_signed));
    static constexpr Held lowest = is_signed ? ~highest : 0;

    static Held wrap(Unsigned a) { return Held(a << unused) >> unused; }
    static Unsigned bits_of(Held a) { return Unsigned(a) << unused >> unused; }
    static bool is_negative(Held a) { return is_signed && a >> (Bits - 1); }

    template <class Real>
    static Held saturate(Real a) {
        if (a != a)
            return 0;
        return a >= Real(highest) ? highest : a <= Real(lowest) ? lowest : Held(a);
    }

    template <class Integer>
    static Held from(Integer a) {
        return wrap(Unsigned(a));
    }
    static Held from(float a) { return saturate(a); }
    static Held from(double a) { return saturate(a); }
    static Held from(c128 a) { return saturate(a.real); }

    static Held op_negate(Held a) { return wrap(-Unsigned(a)); }
    static Held op_abs(Held a) { return is_negative(a) ? op_negate(a) : a; }
    static Held op_sign(Held a) { return is_negative(a) ? Held(-1) : a != 0; }
    static Held op_square(Held a) { return op_multiply(a, a); }
    static Held op_not(Held a) { return wrap(~Unsigned(a)); }
    static Held op_popcnt(Held a) { return wrap(__popcll(bits_of(a))); }
    static Held op_count_leading_zeros(Held a) { return wrap(__clzll(bits_of(a)) - (64 - Bits)); }
    static Held op_add(Held a, Held b) { return wrap(Unsigned(a) + Unsigned(b)); }
    static Held op_subtract(Held a, Held b) { return wrap(Unsigned(a) - Unsigned(b)); }
    static Held op_multiply(Held a, Held b) { return wrap(Unsigned(a) * Unsigned(b)); }
    static Held op_remainder(Held a, Held b) {
        return op_subtract(a, op_multiply(b, op_divide(a, b)));
    }
    static Held op_maximum(Held a, Held b) { return a < b ? b : a; }
    static Held op_minimum(Held a, Held b) { return a < b ? a : b; }
    static Held op_and(Held a, Held b) { return a & b; }
    static Held op_or(Held a, Held b) { return a | b; }
    static Held op_xor(Held a, Held b) { return a ^ b; }
    static Held op_shift_left(Held a, Held b) {
        return Unsigned(b) < Bits ? wrap(Unsigned(a) << b) : 0;
    }
    static Held op_shift_right_logical(Held a, Held b) {
        return Unsigned(b) < Bits ? wrap(bits_of(a) >> b) : 0;
    }
    static Held op_clamp(Held low, Held a, Held high) {
        return op_minimum(op_maximum(a, low), high);
    }
    static u32 op_compare(direction asked, Held a, Held b) {
        return holds(asked, a<b, a == b, a> b);
    }

    static Held op_mulhi(Held a, Held b) {
        if constexpr (Bits < 64)
            return wrap(Unsigned(u64(a) * u64(b) >> Bits));
        else
            return is_signed ? Held(__mul64hi(s64(a), s64(b))) : Held(__umul64hi(u64(a), u64(b)));
    }

    // As in XLA, division by zero gives all ones, and the one quotient that overflows wraps.
    static Held op_divide(Held a, Held b) {
        if (b == 0)
            return wrap(~Unsigned(0));
        return is_signed && b == Held(-1) ? op_negate(a) : a / b;
    }

    static Held op_power(Held base, Held exponent) {
        if (is_negative(exponent) && base != 1 && base != Held(-1))
            return 0;

        Unsigned product = 1, factor = base;
        for (Unsigned left = exponent; left > 0; left /= 2) {
            product *= left % 2 ? factor : 1;
            factor *= factor;
        }
        return wrap(product);
    }

    static Held op_shift_right_arithmetic(Held a, Held b) {
        s64 extended = s64(u64(a) << (64 - Bits)) >> (64 - Bits);
        return wrap(Unsigned(extended >> (Unsigned(b) < 63 ? b : 63)));
    }
};

template <>
struct math<s4> : integer_math<s32, u32, 4> {};
template <>
struct math<s8> : integer_math<s32, u32, 8> {};
template <>
struct math<s16> : integer_math<s32, u32, 16> {};
template <>
struct math<s32> : integer_math<s32, u32, 32> {};
template <>
struct math<s64> : integer_math<s64, u64, 64> {};
template <>
struct math<u4> : integer_math<u32, u32, 4> {};
template <>
struct math<u8> : integer_math<u32, u32, 8> {};
template <>
struct math<u16> : integer_math<u32, u32, 16> {};
template <>
struct math<u32> : integer_math<u32, u32, 32> {};
template <>
struct math<u64> : integer_math<u64, u64, 64> {};

template <>
struct math<pred> : integer_math<u32, u32, 1> {
    template <class Number>
    static u32 from(Number a) {
        return a != 0;
    }
    static u32 from(c128 a) { return a.real != 0; }
    static u32 op_add(u32 a, u32 b) { return a | b; }
};

// ---- Real numbers ----

// These are in special_functions.h, which only the kernels that call them include.
static double series_digamma(double x);
static double series_bessel_i1e(double x);
static double series_polygamma(double n, double x);
static double series_zeta(double s, double q);

// The compiler never contracts these products into an FMA. With an FMA the addition would see the
// unrounded product while other readers see the rounded one, so that a softmax's largest logit
// could differ from its maximum.
inline float rounded_product(float a, float b) {
    return __fmul_rn(a, b);
}

inline double rounded_product(double a, double b) {
    return __dmul_rn(a, b);
}

template <class Real>
struct real_math {
    using held = Real;

    template <class Number>
    static Real from(Number a) {
        return Real(a);
    }
    static Real from(c128 a) { return Real(a.real); }

    static Real op_real(Real a) { return a; }
    static Real op_imag(Real) { return 0; }
    static Real op_conj(Real a) { return a; }
    static Real op_negate(Real a) { return -a; }
    static Real op_abs(Real a) { return fabs(a); }
    static Real op_sign(Real a) { return a > 0 ? 1 : a < 0 ? -1 : a; }
    static Real op_square(Real a) { return rounded_product(a, a); }
    static Real op_floor(Real a) { return floor(a); }
    static Real op_ceil(Real a) { return ceil(a); }
    static Real op_round_nearest_afz(Real a) { return round(a); }
    static Real op_round_nearest_even(Real a) { return rint(a); }
    static Real op_sqrt(Real a) { return sqrt(a); }
    static Real op_rsqrt(Real a) { return rsqrt(a); }
    static Real op_cbrt(Real a) { return cbrt(a); }
    static Real op_exponential(Real a) { return exp(a); }
    static Real op_exponential_minus_one(Real a) { return expm1(a); }
    static Real op_log(Real a) { return log(a); }
    static Real op_log_plus_one(Real a) { return log1p(a); }
    static Real op_sine(Real a) { return sin(a); }
    static Real op_cosine(Real a) { return cos(a); }
    static Real op_tan(Real a) { return tan(a); }
    static Real op_asin(Real a) { return asin(a); }
    static Real op_acos(Real a) { return acos(a); }
    static Real op_atan(Real a) { return atan(a); }
    static Real op_sinh(Real a) { return sinh(a); }
    static Real op_cosh(Real a) { return cosh(a); }
    static Real op_tanh(Real a) { return tanh(a); }
    static Real op_asinh(Real a) { return asinh(a); }
    static Real op_acosh(Real a) { return acosh(a); }
    static Real op_atanh(Real a) { return atanh(a); }
    static Real op_erf(Real a) { return erf(a); }
    static Real op_erfc(Real a) { return erfc(a); }
    static Real op_erf_inv(Real a) { return erfinv(a); }
    static Real op_lgamma(Real a) { return lgamma(a); }
    static Real op_digamma(Real a) { return Real(series_digamma(a)); }
    static Real op_bessel_i1e(Real a) { return Real(series_bessel_i1e(a)); }
    static u32 op_is_finite(Real a) { return isfinite(a); }
    static Real op_add(Real a, Real b) { return a + b; }
    static Real op_subtract(Real a, Real b) { return a - b; }
    static Real op_multiply(Real a, Real b) { return rounded_product(a, b); }
    static Real op_divide(Real a, Real b) { return a / b; }
    static Real op_remainder(Real a, Real b) { return fmod(a, b); }
    static Real op_power(Real a, Real b) { return pow(a, b); }
    static Real op_atan2(Real a, Real b) { return atan2(a, b); }
    static Real op_polygamma(Real a, Real b) { return Real(series_polygamma(a, b)); }
    static Real op_zeta(Real a, Real b) { return Real(series_zeta(a, b)); }
    static c128 op_complex(Real a, Real b) { return {a, b}; }
    static Real op_clamp(Real low, Real a, Real high) {
        return op_minimum(op_maximum(a, low), high);
    }
    static u32 op_compare(direction asked, Real a, Real b) {
        return holds(asked, a<b, a == b, a> b);
    }

    // Unlike fmax and fmin, these propagate NaN.
    static Real op_maximum(Real a, Real b) { return a != a ? a : b != b ? b : fmax(a, b); }
    static Real op_minimum(Real a, Real b) { return a != a ? a : b != b ? b : fmin(a, b); }

    static Real op_logistic(Real a) {
        Real small = exp(-fabs(a));
        return (a < 0 ? small : 1) / (1 + small);
    }

    static Real op_next_after(Real a, Real b) {
        if (a != a || b != b)
            return float_from_bits(0x7fc00000);
        return a == b ? b : nextafter(a, b);
    }

    static s64 total_order_key(float a) {
        return __float_as_int(a) ^ (signbit(a) ? 0x7fffffff : 0);
    }
    static s64 total_order_key(double a) {
        return __double_as_longlong(a) ^ (signbit(a) ? ~0ull >> 1 : 0);
    }

    static u32 op_compare_in_total_order(direction asked, Real a, Real b) {
        return math<s64>::op_compare(asked, total_order_key(a), total_order_key(b));
    }

    static Real op_reduce_precision(int mantissa_bits, int lowest_exponent, Real overflow,
                                    Real underflow, Real a) {
        if (!isfinite(a) || a == 0)
            return a;

        int shift = mantissa_bits - max(ilogb(a), lowest_exponent);
        Real rounded = ldexp(rint(ldexp(a, shift)), -shift);

        if (fabs(rounded) >= overflow)
            return copysign(Real(float_from_bits(0x7f800000)), a);
        return fabs(rounded) < underflow ? copysign(Real(0), a) : rounded;
    }
};

template <>
struct math<f32> : real_math<float> {
    // The divisor is between 1 and 2. A full division would branch on its range, and so keep the
    // elements of a vector from overlapping.
    static float op_logistic(float a) {
        float small = exp(-fabsf(a)), divisor = 1 + small, guess = reciprocal_approx(divisor);
        return (a < 0 ? small : 1) * fma(guess, fma(-divisor, guess, 1.0f), guess);
    }
};
template <>
struct math<f64> : real_math<double> {};

constexpr float log2_e = 1.4426950408889634f;

// A narrow type is held as f32, but rounding discards the last bits, so approximate functions are
// accurate enough.
template <class Stored>
struct narrow_math : real_math<float> {
    static float from(float a) {
        if constexpr (is_bf16<Stored>)
            return round_to_bf16(a);

        Stored stored;
        narrow(stored, a);
        return widen(stored);
    }

    static float truncated(double a) { return __double2float_rz(a); }
    static float truncated(s64 a) { return __ll2float_rz(a); }
    static float truncated(u64 a) { return __ull2float_rz(a); }
    static float truncated(s32 a) { return __int2float_rz(a); }
    static float truncated(u32 a) { return __uint2float_rz(a); }

    // Rounding to odd on the way through f32 keeps the value from being rounded twice.
    template <class Number>
    static float from(Number a) {
        bool is_exact = Number(truncated(a)) == a;
        return from(float_from_bits(__float_as_uint(truncated(a)) | !is_exact));
    }
    static float from(c128 a) { return from(a.real); }

    // ex2.approx flushes subnormal results to zero. Squaring the result for half the argument keeps
    // them.
    static float op_exponential(float a) {
        float root = exp2_approx(0.5f * log2_e * a);
        return root * root;
    }

    // A narrow product that must not be contracted into an FMA is rounded by its node.
    static float op_multiply(float a, float b) { return a * b; }
    static float op_divide(float a, float b) { return divide_approx(a, b); }

    // The scale keeps the smallest results from being flushed to zero on the way.
    static float op_logistic(float a) {
        constexpr float scale = 0x1p-24f;
        return scale * reciprocal_approx(scale + exp2_approx(-log2_e * a - 24));
    }

    // Near zero the quotient would cancel, and there tanh(a) is a to 15 bits.
    static float op_tanh(float a) {
        return fabsf(a) < 0x1p-7f ? a : 1 - 2 * reciprocal_approx(1 + exp2_approx(2 * log2_e * a));
    }

    // The polynomial is a minimax fit to erfc(a) exp(a^2) from 0 to 10.5, and good to 19 bits.
    static float op_erfc(float a) {
        constexpr float terms[] = {0.0873251879f, -0.353652947f, 0.384923397f, 0.0409194129f,
                                   0.280375588f,  0.277791453f,  0.282316385f};
        float t = reciprocal_approx(1 + 0.5f * fabsf(a)), scaled = terms[0];

#pragma unroll
        for (int i = 1; i < 7; i++)
            scaled = scaled * t + terms[i];

        float tail = scaled * t * op_exponential(-a * a);
        return a < 0 ? 2 - tail : tail;
    }

    // Near zero the difference would cancel, and there two terms of the series give 15 bits.
    static float op_erf(float a) {
        return fabsf(a) < 0.125f ? a * (1.12837917f - 0.376126389f * a * a)
                                 : copysignf(1 - op_erfc(fabsf(a)), a);
    }

    static float op_next_after(float a, float b) {
        Stored stored;
        narrow(stored, a);

        if (a != a || b != b)
            return float_from_bits(0x7fc00000);
        if (a == b)
            return b;
        if (a == 0)
            return copysignf(widen(Stored{1}), b);

        // Some types have NaN in the place of negative zero.
        stored.bits += (a < b) == (a > 0) ? 1 : -1;
        float next = widen(stored);
        return next != next ? 0 : next;
    }
};

// The types without a specialization are the narrow floats: f16, bf16 and the smaller formats.
template <class T>
struct math : narrow_math<T> {};

// Adds one term to a dot whose accumulator has the type T.
template <class T, class Held>
Held multiply_add(Held a, Held b, Held sum) {
    return math<T>::op_add(sum, math<T>::op_multiply(a, b));
}

template <class T>
float multiply_add(float a, float b, float sum) {
    return fma(a, b, sum);
}

template <class T>
double multiply_add(double a, double b, double sum) {
    return fma(a, b, sum);
}
