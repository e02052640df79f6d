/* What differs between the instruction sets of the microkernels, and the choice among them. */
#include "runtime/cpu/gemm/microkernel.h"

#include <stddef.h>

#ifdef __x86_64__
#include <immintrin.h>

#include "base/numbers.h"

/* The counts become constants only where a function is inlined, and given a factor, clang would
 * unroll before that. It takes a minute over unrolled loops that a sanitizer has instrumented. */
#ifndef __clang__
#define UNROLL _Pragma("GCC unroll 16")
#elif __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define UNROLL _Pragma("clang loop unroll(disable)")
#else
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLL _Pragma("clang loop unroll(full)")
#endif
#define FOR_UNROLLED(index, count) UNROLL for (int64_t index = 0; (index) < (count); (index)++)

/* Prefetches a few more lines. Returns false if none is left. `volatile` keeps
 * the lookahead out of the registers, all of which the inner loop needs. */
static inline __attribute__((always_inline)) bool
fetch_ahead(volatile struct lookahead *lookahead) {
    volatile struct runs *left = &lookahead->left;
    if (left->count == 0)
        return false;

    const float *next = left->start + lookahead->fetched;
    FOR_UNROLLED (line, FETCHED_FLOATS / LINE_FLOATS)
        __builtin_prefetch(next + line * LINE_FLOATS);

    lookahead->fetched += FETCHED_FLOATS;
    if (lookahead->fetched >= left->length) {
        /* A run that is not aligned reaches into one more line. */
        __builtin_prefetch(left->start + left->length - 1);
        lookahead->fetched = 0;
        left->start += left->pitch;
        left->count--;
    }
    return true;
}

/* ---- AVX2 ------------------------------------------------------------------------------------ */

#define NAMED(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR __m256
#define LANES 8
#define PANEL_VECTORS 2
#define INTRINSIC(name) _mm256_##name

TARGET static inline __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

TARGET static inline __m256 load_some_avx2(const float *from, int64_t count) {
    return count == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}

TARGET static inline void store_some_avx2(float *to, __m256 value, int64_t count) {
    if (count == LANES)
        _mm256_storeu_ps(to, value);
    else
        _mm256_maskstore_ps(to, first_lanes(count), value);
}

/* Two perfect shuffles transpose the 4 by 4 squares, and those then change places. */
TARGET static inline __attribute__((always_inline)) void transpose_square_avx2(__m256 *rows) {
    __m256 mixed[LANES];

    FOR_UNROLLED (round, 2) {
        FOR_UNROLLED (i, LANES) {
            __m256 a = rows[i / 4 * 4 + i % 4 / 2], b = rows[i / 4 * 4 + i % 4 / 2 + 2];
            mixed[i] = i % 2 ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
        }
        FOR_UNROLLED (i, LANES)
            rows[i] = mixed[i];
    }

    FOR_UNROLLED (i, 4) {
        rows[i] = _mm256_permute2f128_ps(mixed[i], mixed[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(mixed[i], mixed[i + 4], 0x31);
    }
}

#include "runtime/cpu/gemm/microkernel_loops.h"

/* ---- AVX-512 --------------------------------------------------------------------------------- */

#define NAMED(name) name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define VECTOR __m512
#define LANES 16
#define PANEL_VECTORS 4
#define INTRINSIC(name) _mm512_##name

TARGET static inline __m512 load_some_avx512(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}

TARGET static inline void store_some_avx512(float *to, __m512 value, int64_t count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
}

/* Each perfect shuffle rotates the eight bits of an element's position by one. */
TARGET static inline __attribute__((always_inline)) void transpose_square_avx512(__m512 *rows) {
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(LANES / 2));
    __m512 mixed[LANES];

    FOR_UNROLLED (round, 4) {
        FOR_UNROLLED (i, LANES)
            mixed[i] =
                _mm512_permutex2var_ps(rows[i / 2], i % 2 ? high : low, rows[i / 2 + LANES / 2]);
        FOR_UNROLLED (i, LANES)
            rows[i] = mixed[i];
    }
}

#include "runtime/cpu/gemm/microkernel_loops.h"
#endif

const struct microkernels *find_microkernels(int most_lanes) {
#ifdef __x86_64__
    if (most_lanes >= microkernels_avx512.lanes && __builtin_cpu_supports("avx512f"))
        return &microkernels_avx512;
    if (most_lanes >= microkernels_avx2.lanes && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma"))
        return &microkernels_avx2;
#endif
    (void)most_lanes;
    return NULL;
}
