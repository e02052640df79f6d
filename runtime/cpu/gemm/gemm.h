/* What the CPU's GEMM solvers share. */
#pragma once

#include "runtime/cpu/gemm/openblas_library.h"
#include "runtime/cpu/solver.h"
#include "thunks/gemm/offer.h"

/* Properties of OpenBLAS. */
enum {
    KERNEL_WIDTH = 8, /* the rows and columns of its micro-kernel */

    /* Up to these numbers of multiplications, OpenBLAS stays on the calling thread. */
    LARGEST_SERIAL_REAL = 4 * 65536,
    LARGEST_SERIAL_COMPLEX = 4 * 8192,
    LARGEST_SERIAL_VECTOR = 4 * 2304 - 1,
};

/* The matrices of one GEMM call. */
struct operands {
    const char *a, *b;
    char *d;
};

/* `index` runs over the batch fastest, and then over the step's loop of calls. */
struct operands gemm_operands(const struct thunk *step, const struct gemm *gemm,
                              const struct addresses *addresses, int64_t index);

/* Returns the operands of the sub-GEMM that starts at column `first` of D. */
struct operands gemm_columns_from(const struct gemm *gemm, struct operands operands, int bytes,
                                  int64_t first);

/* Picks the accumulator type for all three matrices. For integers, picks a floating type that holds
 * the sums exactly. */
bool choose_wide_form(const struct thunk *thunk, const struct target *target,
                      struct gemm_form *form);

/* D = alpha op(A) op(B) + beta D, for a contraction in f32, f64, c64 or c128. */
void openblas_multiply(const struct contraction *contraction, const struct gemm *gemm,
                       struct operands operands);
