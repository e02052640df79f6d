// Element types as they are stored in memory, and as they are held in registers. NVRTC brings no
// headers, and CUDA's headers for the narrow types would double the compile time.
#pragma once

#include "arch/sm80.cuh"

using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class Index>
Index lesser(Index a, Index b) {
    return a < b ? a : b;
}

template <class Index>
Index greater(Index a, Index b) {
    return a < b ? b : a;
}

template <class Index>
constexpr Index divide_up(Index value, u32 divisor) {
    return (value + divisor - 1) / divisor;
}

struct pred {
    u8 bits;
};

// Memory has two elements in each byte. A load leaves one element in the low four bits.
struct s4 {
    u8 bits;
};

struct u4 {
    u8 bits;
};

struct f4e2m1fn {
    u8 bits;
};

struct f16 {
    u16 bits;
};

struct bf16 {
    u16 bits;
};

template <class Element>
constexpr bool is_bf16 = false;
template <>
constexpr bool is_bf16<bf16> = true;

enum class specials {
    ieee,          // infinities and NaNs at the top exponent
    finite,        // no infinity; all ones is NaN
    unsigned_zero, // no infinity; negative zero is NaN
};

template <int MantissaBits, int Bias, specials Specials>
struct f8 {
    u8 bits;
};

using f8e4m3fn = f8<3, 7, specials::finite>;
using f8e5m2 = f8<2, 15, specials::ieee>;
using f8e4m3 = f8<3, 7, specials::ieee>;
using f8e3m4 = f8<4, 3, specials::ieee>;
using f8e4m3fnuz = f8<3, 8, specials::unsigned_zero>;
using f8e5m2fnuz = f8<2, 16, specials::unsigned_zero>;
using f8e4m3b11fnuz = f8<3, 11, specials::unsigned_zero>;

struct f8e8m0fnu {
    u8 bits;
};

struct alignas(8) c64 {
    float real, imag;
};

struct alignas(16) c128 {
    double real, imag;
};

inline float float_from_bits(u32 bits) {
    return __uint_as_float(bits);
}

inline double double_from_bits(u64 bits) {
    return __longlong_as_double(s64(bits));
}

inline float power_of_two(int exponent) {
    return float_from_bits(u32(exponent + 127) << 23);
}

// ---- From memory to registers. Narrow floats are held as f32, and c64 as c128. ----

template <class Stored>
auto widen(Stored value) {
    return +value;
}

inline u32 widen(u8 value) {
    return value;
}

inline u32 widen(u16 value) {
    return value;
}

inline u32 widen(pred value) {
    return value.bits != 0;
}

inline s32 widen(s4 value) {
    return s32(u32(value.bits) << 28) >> 28;
}

inline u32 widen(u4 value) {
    return value.bits & 15u;
}

// Read with f32's bias, the subnormal included, the value is only off by a power of two.
inline float widen(f4e2m1fn value) {
    return float_from_bits((value.bits & 8u) << 28 | (value.bits & 7u) << 22) * power_of_two(126);
}

inline float widen(bf16 value) {
    return float_from_bits(u32(value.bits) << 16);
}

// The conversion drops the sign of a NaN, which comparisons in the total order need.
inline float widen(f16 value) {
    return copysignf(f16_to_float(value.bits), float_from_bits(u32(value.bits) << 16));
}

template <int MantissaBits, int Bias, specials Specials>
float widen(f8<MantissaBits, Bias, Specials> value) {
    constexpr u32 infinity = 0x80 - (1 << MantissaBits);
    u32 magnitude = value.bits & 0x7fu;
    u32 sign = u32(value.bits & 0x80) << 24;

    if (Specials == specials::unsigned_zero && value.bits == 0x80)
        return float_from_bits(0x7fc00000);
    if (Specials == specials::finite && magnitude == 0x7f)
        return float_from_bits(sign | 0x7fc00000);
    if (Specials == specials::ieee && magnitude >= infinity)
        return float_from_bits(sign | (magnitude == infinity ? 0x7f800000 : 0x7fc00000));

    // Read with f32's bias, subnormals included, the value is only off by a power of two.
    return float_from_bits(sign | magnitude << (23 - MantissaBits)) * power_of_two(127 - Bias);
}

inline float widen(f8e8m0fnu value) {
    if (value.bits == 0 || value.bits == 0xff)
        return float_from_bits(value.bits ? 0x7fc00000 : 0x00400000);
    return float_from_bits(u32(value.bits) << 23);
}

inline c128 widen(c64 value) {
    return {value.real, value.imag};
}

inline c128 widen(c128 value) {
    return value;
}

// ---- From registers to memory, rounding to nearest. ----

template <class Stored, class Held>
void narrow(Stored &stored, Held value) {
    stored = Stored(value);
}

inline void narrow(pred &stored, u32 value) {
    stored.bits = u8(value);
}

// The values are 0.5 apart up to 2, 1 apart up to 4, and then comes 6. As in XLA, a larger value
// saturates, and NaN becomes negative zero.
inline void narrow(f4e2m1fn &stored, float value) {
    float size = fabsf(value);
    u32 magnitude = size < 2    ? __float2uint_rn(2 * size)
                    : size < 4  ? __float2uint_rn(size) + 2
                    : size <= 5 ? 6
                                : 7;
    stored.bits = u8(value != value ? 8 : __float_as_uint(value) >> 31 << 3 | magnitude);
}

inline void narrow(f16 &stored, float value) {
    stored.bits = float_to_f16(value);
}

inline void narrow(bf16 &stored, float value) {
    stored.bits = float_to_bf16(value);
}

template <int MantissaBits, int Bias, specials Specials>
void narrow(f8<MantissaBits, Bias, Specials> &stored, float value) {
    constexpr int dropped = 23 - MantissaBits;
    constexpr u32 too_large = Specials == specials::ieee     ? 0x80 - (1 << MantissaBits)
                              : Specials == specials::finite ? 0x7f
                                                             : 0x80;
    u32 bits = __float_as_uint(fabsf(value));
    u32 sign = __float_as_uint(value) >> 31 << 7;

    u32 rounded = bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
    u32 magnitude = fabsf(value) < power_of_two(1 - Bias)
                        ? __float2uint_rn(fabsf(value) * power_of_two(Bias - 1 + MantissaBits))
                        : min((rounded - ((127 - Bias) << 23)) >> dropped, too_large);

    if (Specials == specials::ieee && value != value)
        magnitude = too_large | 1 << (MantissaBits - 1);
    if (Specials == specials::unsigned_zero && magnitude == 0)
        sign = 0;
    stored.bits = u8(sign | magnitude);
}

inline void narrow(f8e8m0fnu &stored, float value) {
    u32 bits = __float_as_uint(value);
    u32 exponent = bits < 0x00800000 ? bits >= 0x00600000 : (bits + 0x00400000) >> 23;
    stored.bits = u8(value > 0 ? min(exponent, 0xffu) : 0xff);
}

inline void narrow(c64 &stored, c128 value) {
    stored = {float(value.real), float(value.imag)};
}
