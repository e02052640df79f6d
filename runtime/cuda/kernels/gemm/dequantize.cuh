// Turns 4-bit and 8-bit weights into pairs of 16-bit floats, without the slow conversion unit. The
// bits of an integer go into the mantissa of a power of two, which is then subtracted.
#pragma once

#include "arch/mma.cuh"
#include "common/memory.cuh"

template <class Stored>
constexpr bool has_sign = false;
template <>
constexpr bool has_sign<s4> = true;
template <>
constexpr bool has_sign<s8> = true;

template <class Stored>
constexpr bool is_integer = true;
template <>
constexpr bool is_integer<f4e2m1fn> = false;

// sm_80 has no subtraction of bf16, so this multiplies by -1.
template <bool IsBf16>
u32 subtract_pairs(u32 a, u32 b) {
    return fma_pairs<IsBf16>(b, IsBf16 ? 0xbf80bf80 : 0xbc00bc00, a);
}

// `pair` takes a word with one weight at the bottom of each half, among other bits. It returns the
// two weights plus `offset`, exactly.
template <class Stored, class Half>
struct weight_decoder {
    static constexpr u32 both = 0x10001, power = is_bf16<Half> ? 0x4300 : 0x6400; // 128 or 1024
    static constexpr u32 top_bit = 1 << (bits_of<Stored> - 1), flip = has_sign<Stored> * top_bit;
    static constexpr bool fits_mantissa = bits_of<Stored> == 4 || !is_bf16<Half>;
    static constexpr int offset =
        fits_mantissa ? (is_bf16<Half> ? 128 : 1024) + int(flip) : int(flip) - 128;

    __forceinline__ static u32 pair(u32 word) {
        if constexpr (fits_mantissa)
            return and_xor(word, (2 * top_bit - 1) * both, (power | flip) * both);

        // The top bit doubles the power of two that is subtracted.
        return subtract_pairs<true>(and_xor(word, 0x7f * both, power * both),
                                    and_xor(word, 0x80 * both, (power | (flip ^ 0x80)) * both));
    }
};

// The bits of an f4e2m1fn keep their meaning at the bottom of a wider exponent, apart from the
// bias.
template <class Half>
struct weight_decoder<f4e2m1fn, Half> {
    static constexpr u32 both = 0x10001, shift = is_bf16<Half> ? 6 : 9;
    static constexpr u32 bias = is_bf16<Half> ? 0x7e80 : 0x7400; // 2^126 or 2^14
    static constexpr int offset = 0;

    __forceinline__ static u32 pair(u32 word) {
        u32 tiny = and_xor(word << shift, (7 << shift) * both, word << 12 & 0x8000 * both);
        return fma_pairs<is_bf16<Half>>(tiny, bias * both, 0);
    }
};

// What one block of one column does to its weights: (weight - zero) * scale + bias. `Scales` says
// which of these terms exist, and whether the program computes in f32 or in the 16-bit type.
template <class Scales, class Half>
struct dequantizer {
    using decoder = weight_decoder<typename Scales::stored, Half>;

    static constexpr bool bf = is_bf16<Half>;
    static constexpr bool has_own_zero = Scales::has_zero && !Scales::zero_is_small;

    // The terms, in the order of `enum term` in thunks/quantised.h.
    float scale = 1, zero = 0, bias = 0;

    static u32 twice(float value) { return tensor_core<Half>::pair(value, value); }

    __forceinline__ float in_f32(u32 bits) const {
        return fma(widen(Half{u16(bits)}) - (decoder::offset + (has_own_zero ? 0 : zero)) -
                       (has_own_zero ? zero : 0),
                   scale, bias);
    }

    __forceinline__ u32 operator()(u32 word) const {
        u32 pair = decoder::pair(word);
        if constexpr (Scales::computes_in_f32)
            return tensor_core<Half>::pair(in_f32(pair), in_f32(pair >> 16));

        if constexpr (decoder::offset != 0 || (Scales::has_zero && !has_own_zero))
            pair = subtract_pairs<bf>(pair, twice(decoder::offset + (has_own_zero ? 0 : zero)));
        if constexpr (has_own_zero)
            pair = subtract_pairs<bf>(pair, twice(zero));

        return Scales::has_scale || Scales::has_bias
                   ? fma_pairs<bf>(pair, twice(scale), twice(bias))
                   : pair;
    }
};

// Dequantises a vector that lies along k. The weights come out in the order that is cheapest, in
// which each word's second half is interleaved with its first: 0, 4, 1, 5, 2, 6, 3, 7 for 4 bits.
template <class Scales, class Half, int N>
__forceinline__ pack<Half, N> dequantize_interleaved(const packed<typename Scales::stored, N> &held,
                                                     const float *terms) {
    constexpr int bits = bits_of<typename Scales::stored>, in_word = 16 / bits;
    dequantizer<Scales, Half> dequantize = {terms[0], terms[1], terms[2]};
    u32 pairs[N / 2];
    pack<Half, N> values;

#pragma unroll
    for (int i = 0; i < N / 2; i++)
        pairs[i] = dequantize(held.words.items[i / in_word] >> i % in_word * bits);
    memcpy(&values, pairs, sizeof values);
    return values;
}
