// Replaces the kernels' arch/sm80.cuh in the emulator, and defines NVRTC's built-ins.
#pragma once

#include "tests/emulator/machine.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __CUDACC_RTC__

#define memcpy __builtin_memcpy

template <class To, class From>
To same_bits(From from) {
    return __builtin_bit_cast(To, from);
}

// ---- CUDA's functions ----

#define UNARY(name)                                                                                \
    inline float name(float a) {                                                                   \
        return __builtin_##name##f(a);                                                             \
    }                                                                                              \
    inline double name(double a) {                                                                 \
        return __builtin_##name(a);                                                                \
    }

#define BINARY(name)                                                                               \
    inline float name(float a, float b) {                                                          \
        return __builtin_##name##f(a, b);                                                          \
    }                                                                                              \
    inline double name(double a, double b) {                                                       \
        return __builtin_##name(a, b);                                                             \
    }

// The C library has functions of these names too, which the builtins call.
inline namespace device {
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(round) UNARY(rint) UNARY(sqrt) UNARY(cbrt) UNARY(exp)
UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
UNARY(erfc) UNARY(lgamma) UNARY(tgamma) UNARY(trunc)
BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(fmax) BINARY(fmin) BINARY(nextafter) BINARY(copysign)
BINARY(hypot) BINARY(remainder)
    // clang-format on

    template <class Real>
    Real rsqrt(Real a) {
    return Real(1 / sqrt(double(a)));
}

template <class Real>
Real ldexp(Real a, int exponent) {
    return Real(__builtin_ldexp(a, exponent));
}

// The C library has no erfinv, so this finds it by bisection.
inline double erfinv(double a) {
    double low = 0, high = 6;
    if (!(fabs(a) < 1) || a == 0)
        return a == 0 ? a : fabs(a) == 1 ? a * __builtin_inf() : __builtin_nan("");

    for (double middle; middle = (low + high) / 2, low < middle && middle < high;)
        (fabs(a) < 0.5 ? erf(middle) < fabs(a) : erfc(middle) > 1 - fabs(a)) ? low = middle
                                                                             : high = middle;
    return copysign(high, a);
}
} // namespace device

#define isfinite __builtin_isfinite
#define isinf __builtin_isinf
#define isnan __builtin_isnan
#define signbit __builtin_signbit
#define ilogb __builtin_ilogb
#define fabsf __builtin_fabsf
#define fmaxf __builtin_fmaxf
#define copysignf __builtin_copysignf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clz __builtin_clz
#define __popcll __builtin_popcountll

#define __uint_as_float same_bits<float, unsigned>
#define __int_as_float same_bits<float, int>
#define __float_as_uint same_bits<unsigned, float>
#define __float_as_int same_bits<int, float>
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>

template <class Number>
Number min(Number a, Number b) {
    return a < b ? a : b;
}

template <class Number>
Number max(Number a, Number b) {
    return a < b ? b : a;
}

inline float toward_zero(long double exact) {
    float nearest = float(exact);
    return __builtin_fabsl(nearest) > __builtin_fabsl(exact) ? nextafter(nearest, 0.0f) : nearest;
}

#define __double2float_rz toward_zero
#define __ll2float_rz toward_zero
#define __ull2float_rz toward_zero
#define __int2float_rz toward_zero
#define __uint2float_rz toward_zero

inline float fma(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}

inline double fma(double a, double b, double c) {
    return __builtin_fma(a, b, c);
}

inline float __fmul_rn(float a, float b) {
    return a * b;
}

inline double __dmul_rn(double a, double b) {
    return a * b;
}

inline unsigned __float2uint_rn(float a) {
    return unsigned(rint(a));
}

inline int __clzll(unsigned long long a) {
    return a == 0 ? 64 : __builtin_clzll(a);
}

inline long long __mul64hi(long long a, long long b) {
    return (long long)(__int128(a) * b >> 64);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned long long)((unsigned __int128)a * b >> 64);
}

#define __syncthreads machine_syncthreads
#define __syncwarp machine_syncwarp

template <class Word>
Word __shfl_sync(unsigned, Word word, unsigned lane) {
    return same_bits<Word>(machine_shuffle(same_bits<unsigned>(word), lane));
}

template <class Word>
Word __shfl_xor_sync(unsigned mask, Word word, int distance) {
    return __shfl_sync(mask, word, threadIdx.x ^ distance);
}

// Only one of the emulator's threads runs at a time.
inline unsigned atomicAdd(unsigned *counter, unsigned term) {
    *counter += term;
    return *counter - term;
}

inline bool __syncthreads_or(bool own) {
    __shared__ unsigned count;

    __syncthreads();
    if (threadIdx.x == 0)
        count = 0;
    __syncthreads();
    atomicAdd(&count, own);
    __syncthreads();
    return count > 0;
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    unsigned votes = unsigned(predicate != 0) << threadIdx.x % 32;
    for (int distance = 1; distance < 32; distance *= 2)
        votes |= __shfl_xor_sync(mask, votes, distance);
    return votes;
}

inline bool __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}

// ---- Numbers ----

inline float f16_to_float(unsigned short bits) {
    return float(same_bits<_Float16>(bits));
}

inline unsigned short float_to_f16(float value) {
    return value != value ? 0x7fff : same_bits<unsigned short>(_Float16(value));
}

inline unsigned short float_to_bf16(float value) {
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float round_to_bf16(float value) {
    return __uint_as_float(unsigned(float_to_bf16(value)) << 16);
}

inline float reciprocal_approx(float a) {
    return 1 / a;
}

inline float exp2_approx(float a) {
    return a < -126 ? 0 : __builtin_exp2f(a);
}

inline float greater_or_nan(float a, float b) {
    return a != a || a > b ? a : b;
}

inline unsigned floats_to_f16_pair(float low, float high) {
    return float_to_f16(low) | unsigned(float_to_f16(high)) << 16;
}

inline unsigned floats_to_bf16_pair(float low, float high) {
    return float_to_bf16(low) | unsigned(float_to_bf16(high)) << 16;
}

inline unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned word = 0;

    for (int i = 0; i < 4; i++)
        word |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return word;
}

inline unsigned and_xor(unsigned word, unsigned mask, unsigned bits) {
    return (word & mask) ^ bits;
}

template <bool IsBf16>
unsigned fma_pairs(unsigned a, unsigned b, unsigned c) {
    auto half = [&](int shift) {
        auto value = [&](unsigned pair) {
            return IsBf16 ? __uint_as_float(pair >> shift << 16) : f16_to_float(pair >> shift);
        };
        return __builtin_fmaf(value(a), value(b), value(c));
    };
    return IsBf16 ? floats_to_bf16_pair(half(0), half(16)) : floats_to_f16_pair(half(0), half(16));
}

inline unsigned round_to_tf32(unsigned bits) {
    return isfinite(__uint_as_float(bits)) ? (bits + 0x1000) & ~0x1fffu : bits;
}

// ---- Tensor cores ----

struct line_fragment {
    unsigned low, high;
};

template <class Stored, class Sum, class Decode>
void mma_as(Sum (&d)[4], line_fragment top, line_fragment bottom, line_fragment column,
            Decode decode) {
    constexpr int depth = sizeof(line_fragment) / sizeof(Stored);
    line_fragment fragments[] = {top, bottom, column};
    Stored stored[3][depth];
    double values[3][depth], sums[] = {double(d[0]), double(d[1]), double(d[2]), double(d[3])};

    memcpy(stored, fragments, sizeof stored);
    for (int i = 0; i < 3 * depth; i++)
        values[i / depth][i % depth] = decode(stored[i / depth][i % depth]);

    machine_mma(sums, values[0], values[1], values[2], depth);
    for (int i = 0; i < 4; i++)
        d[i] = sizeof(Stored) == 1 ? Sum((long long)sums[i]) : Sum(sums[i]);
}

inline void mma_s8(int (&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {
    mma_as<signed char>(d, top, bottom, column, [](int value) { return value; });
}

inline void mma_f16(float (&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {
    mma_as<unsigned short>(d, top, bottom, column, f16_to_float);
}

inline void mma_bf16(float (&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {
    mma_as<unsigned short>(d, top, bottom, column,
                           [](unsigned bits) { return __uint_as_float(bits << 16); });
}

inline void mma_tf32(float (&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {
    mma_as<unsigned>(d, top, bottom, column,
                     [](unsigned bits) { return __uint_as_float(bits & ~0x1fffu); });
}

inline void mma_f64(double (&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {
    mma_as<double>(d, top, bottom, column, [](double value) { return value; });
}

// ---- Moving data ----

#define shared_memory machine_shared_memory
#define cp_async_commit machine_cp_async_commit
#define pdl_wait machine_pdl_wait

template <bool Transposed>
void ldmatrix(unsigned (&words)[4], const void *row) {
    machine_ldmatrix(words, row, Transposed);
}

inline void load_once(unsigned (&words)[4], const void *global) {
    struct alignas(16) vector {
        unsigned words[4];
    } loaded = *static_cast<const vector *>(global);

    memcpy(words, &loaded, sizeof words);
}

template <int Bytes>
void cp_async(void *shared, const void *global, bool reads) {
    static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
    machine_cp_async(shared, global, Bytes, reads);
}

template <int Latest>
void cp_async_wait() {
    machine_cp_async_wait(Latest);
}

inline void prefetch(const void *, unsigned) {
}

inline void prefetch_l1(const void *global, unsigned *sink) {
    *sink = *static_cast<const unsigned char *>(global);
}

inline void pdl_trigger() {
}

// ---- Calling a kernel with its arguments as a launch gives them ----

template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void **arguments) {
    struct call {
        call(void (*function)(Parameters...), Parameters... values) {
            function(values...);
        }
    };

    // Braces are evaluated from left to right.
    call{kernel, *static_cast<Parameters *>(*arguments++)...};
}
