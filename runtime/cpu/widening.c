#include "runtime/cpu/widening.h"

#include <pthread.h>

#include "runtime/cpu/halves.h"
#include "runtime/cpu/isa.h"

static float byte_values[TYPE_COUNT][256];

static void decode_bytes(void) {
    for (dotrt_type type = 0; (int)type < TYPE_COUNT; type++) {
        for (int bits = 0; type_is_fp8(type) && bits < 256; bits++)
            byte_values[type][bits] = (float)float_decode(type, (uint64_t)bits);
    }
}

bool can_widen(dotrt_type type) {
    return can_store_sums(type) || type_is_fp8(type) || type == DOTRT_S8 || type == DOTRT_U8;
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
    case DOTRT_U8:
        WIDEN(uint8_t, (float));
    default:
        for (int64_t i = 0; i < count; i++)
            wide[i] = byte_values[type][((const uint8_t *)narrow)[i]];
    }
}

void widen_run(float *wide, dotrt_type type, const void *narrow, int64_t count) {
    static pthread_once_t decoded = PTHREAD_ONCE_INIT;

    if (type_is_fp8(type))
        pthread_once(&decoded, decode_bytes);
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
