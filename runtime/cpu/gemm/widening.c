/* Vectorised loops that convert narrow operands to f32, and store scaled accumulators. */
#include "runtime/cpu/gemm/widening.h"

#include <math.h>

#include "runtime/cpu/isa.h"
#include "runtime/cpu/pointwise/halves.h"

/* The encoding of a signed 8-bit float. */
struct byte_format {
    uint32_t shift, rebias, least_normal, largest, infinity, signless_nan;
    float smallest;
};

static struct byte_format format_of(dotrt_type type) {
    const struct type_info *info = &type_table[type];
    uint32_t largest = (uint32_t)float_encode(type, type_largest(type)), none = UINT32_MAX;

    return (struct byte_format){
        .shift = 23 - (uint32_t)info->mantissa_bits,
        .rebias = (uint32_t)(127 - info->bias) << 23,
        .least_normal = 1u << info->mantissa_bits,
        .largest = largest,
        .infinity = info->style == FLOAT_IEEE ? largest + 1 : none,
        .signless_nan = info->style == FLOAT_UNSIGNED_ZERO ? 0x80 : none,
        .smallest = (float)type_smallest(type),
    };
}

static inline float float_from_byte(struct byte_format format, uint32_t bits) {
    uint32_t magnitude = bits & 0x7f;
    uint32_t normal = (magnitude << format.shift) + format.rebias;
    uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * format.smallest);

    uint32_t finite = magnitude < format.least_normal ? subnormal : normal;
    uint32_t beyond = bits_of_float(magnitude == format.infinity ? INFINITY : NAN);
    uint32_t with_sign = (bits & 0x80) << 24 | (magnitude > format.largest ? beyond : finite);
    return float_from_bits(bits == format.signless_nan ? bits_of_float(NAN) : with_sign);
}

VECTORISED static void widen_bytes(float *restrict wide, struct byte_format format,
                                   const uint8_t *restrict narrow, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        wide[i] = float_from_byte(format, narrow[i]);
}

bool can_widen(dotrt_type type) {
    return can_store_sums(type) || type == DOTRT_S8 || type == DOTRT_U8 ||
           (type_is_fp8(type) && type != DOTRT_F8E8M0FNU);
}

#define WIDEN(stored, convert)                                                                     \
    for (int64_t i = 0; i < count; i++)                                                            \
        wide[i] = convert(((const stored *)narrow)[i]);                                            \
    return

VECTORISED static void widen(float *restrict wide, dotrt_type type, const void *restrict narrow,
                             int64_t count) {
    switch (type) {
    case DOTRT_F16:
        WIDEN(uint16_t, float_from_f16);
    case DOTRT_BF16:
        WIDEN(uint16_t, float_from_bf16);
    case DOTRT_F32:
        WIDEN(float, (float));
    case DOTRT_S8:
        WIDEN(int8_t, (float));
    default:
        WIDEN(uint8_t, (float));
    }
}

void widen_run(float *wide, dotrt_type type, const void *narrow, int64_t count) {
    if (type_is_fp8(type))
        widen_bytes(wide, format_of(type), narrow, count);
    else
        widen(wide, type, narrow, count);
}

VECTORISED static void add_parts(uint32_t *restrict totals, const float *restrict parts,
                                 int64_t count, bool starts) {
    for (int64_t i = 0; i < count; i++)
        totals[i] = (starts ? 0 : totals[i]) + (uint32_t)(int32_t)parts[i];
}

void add_exactly(uint32_t *totals, const float *parts, int64_t count, bool starts) {
    add_parts(totals, parts, count, starts);
}

bool can_store_sums(dotrt_type type) {
    return type == DOTRT_F16 || type == DOTRT_BF16 || type == DOTRT_F32;
}

/* The usual case gets a loop of its own, which vectorises. */
#define STORE(stored, from_stored, to_stored)                                                      \
    if (run.stride == 1 && beta == 0) {                                                            \
        for (int64_t i = 0; i < run.count; i++)                                                    \
            ((stored *)run.elements)[i] = to_stored(alpha * sums[i]);                              \
        return;                                                                                    \
    }                                                                                              \
    for (int64_t i = 0, at = 0; i < run.count; i++, at += run.stride)                              \
        ((stored *)run.elements)[at] = to_stored(                                                  \
            beta == 0 ? alpha * sums[i]                                                            \
                      : alpha * sums[i] + beta * from_stored(((stored *)run.elements)[at]));       \
    return

VECTORISED static void store(struct sums_run run, const float *restrict sums) {
    float alpha = (float)run.alpha, beta = (float)run.beta;

    switch (run.type) {
    case DOTRT_F16:
        STORE(uint16_t, float_from_f16, f16_from_float);
    case DOTRT_BF16:
        STORE(uint16_t, float_from_bf16, bf16_from_float);
    default:
        STORE(float, (float), (float));
    }
}

void store_sums(struct sums_run run, const float *sums) {
    store(run, sums);
}

void store_exact_sums(struct sums_run run, const uint32_t *sums) {
    uint32_t alpha = (uint32_t)(int64_t)run.alpha, beta = (uint32_t)(int64_t)run.beta;
    uint32_t *elements = run.elements;

    for (int64_t i = 0, at = 0; i < run.count; i++, at += run.stride)
        elements[at] = alpha * sums[i] + (beta == 0 ? 0 : beta * elements[at]);
}
