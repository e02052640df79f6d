/* Converts f16 and bf16 bit patterns to and from float, without branches, so that loops
 * vectorise. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bf16(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

static inline uint16_t bf16_from_float(float value) {
    uint32_t bits = bits_of_float(value);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    uint32_t quiet = bits & 0x7f0000 ? bits : bits | 0x400000;
    return (uint16_t)((value != value ? quiet : rounded) >> 16);
}

static inline float float_from_f16(uint16_t bits) {
    uint32_t magnitude = bits & 0x7fff;
    uint32_t rebias = magnitude >= 0x7c00 ? 0xff - 0x1f : 127 - 15;
    uint32_t normal = (magnitude << 13) + (rebias << 23);
    uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * 0x1p-24f);
    return float_from_bits((uint32_t)(bits & 0x8000) << 16 |
                           (magnitude < 0x400 ? subnormal : normal));
}

static inline uint16_t f16_from_float(float value) {
    uint32_t bits = bits_of_float(value);
    uint32_t magnitude = bits & 0x7fffffff;

    /* Floats next to 0.5 are as far apart as f16's subnormals, so the addition does the rounding.
     */
    uint32_t subnormal = bits_of_float(float_from_bits(magnitude) + 0.5f) - bits_of_float(0.5f);
    uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t finite = magnitude < bits_of_float(0x1p-14f) ? subnormal : normal;
    uint32_t beyond = value != value ? 0x7e00 : 0x7c00;

    return (uint16_t)((bits >> 16 & 0x8000) |
                      (magnitude < bits_of_float(0x1p16f) ? finite : beyond));
}
