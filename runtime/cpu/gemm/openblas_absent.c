/* Replaces OpenBLAS in a build without it, where the microkernels and plain loops run the CPU's
 * dots. */
#include "runtime/cpu/gemm/openblas_library.h"

#include <stdio.h>

#include "runtime/cpu/solver.h"

/* No other solver takes a triangular solve. The solve is planned, so that the error can name what
 * is missing when the executable is created. */
const struct cpu_solver openblas_trsm_solver = {
    {"openblas", THUNK_SOLVE, .offer = offer_trsm},
    .calls_openblas = true,
};

dotrt_error *openblas_load(void) {
    return NULL;
}

void openblas_describe(char *text, size_t size) {
    snprintf(text, size, "dotrt's own loops, since this build has no OpenBLAS");
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
dotrt_error *openblas_reserve_buffers(int *callers) {
    if (*callers == 0)
        return NULL;
    return error_new(DOTRT_UNAVAILABLE,
                     "a triangular solve on the CPU needs OpenBLAS, which this build lacks");
}
