/* What the solvers that call a GEMM share. */
#pragma once

#include "runtime/cpu/solver.h"
#include "thunks/gemm/offer.h"

/* Of OpenBLAS. */
enum {
    KERNEL_WIDTH = 8, /* the rows and columns that it works on at once */

    /* The multiplications up to which it stays on the calling thread. */
    LARGEST_SERIAL_REAL = 4 * 65536,
    LARGEST_SERIAL_COMPLEX = 4 * 8192,
    LARGEST_SERIAL_VECTOR = 4 * 2304 - 1,
};

/* The matrices of one product. */
struct operands {
    const char *a, *b;
    char *d;
};

/* `index` counts the batches, and then the calls. */
struct operands gemm_operands(const struct thunk *step, const struct gemm *gemm,
                              const struct addresses *addresses, int64_t index);

/* The product for D's columns from `first` on. */
struct operands gemm_columns_from(const struct gemm *gemm, struct operands operands, int bytes,
                                  int64_t first);

/* All three matrices in the type of the sums, or in a floating one that holds them exactly. */
bool choose_wide_form(const struct thunk *thunk, const struct target *target,
                      struct gemm_form *form);

/* D = alpha op(A) op(B) + beta D, for a contraction in f32, f64, c64 or c128. */
void openblas_multiply(const struct contraction *contraction, const struct gemm *gemm,
                       struct operands operands);

/* Makes sure that OpenBLAS has the memory for this many calls at once, or else lowers the number
 * to 1. */
dotrt_error *openblas_reserve_buffers(int *callers);
