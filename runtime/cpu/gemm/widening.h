/* Converts runs of narrow elements to f32 for a GEMM, and stores the GEMM's accumulators back. */
#pragma once

#include "ir/types.h"

bool can_widen(dotrt_type type);
void widen_run(float *wide, dotrt_type type, const void *narrow, int64_t count);

/* Adds floats that are whole numbers to the totals, which are zeroed first if `starts`. */
void add_exactly(uint32_t *totals, const float *parts, int64_t count, bool starts);

/* A run of the result. Each element becomes alpha times its accumulator, plus beta times its old
 * value unless beta is 0. */
struct sums_run {
    void *elements;
    dotrt_type type;
    int64_t stride, count;
    double alpha, beta;
};

bool can_store_sums(dotrt_type type);
void store_sums(struct sums_run run, const float *sums);
void store_exact_sums(struct sums_run run, const uint32_t *sums); /* to s32 */
