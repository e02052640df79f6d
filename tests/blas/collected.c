/* This program is linked with --wrap, so that the BLAS library collects its GEMMs into batches.
 * Random GEMMs among a few overlapping matrices must give what plain loops give in the same
 * order. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "dotrt_blas.h"

enum {
    SIDE = 3,
    ELEMENTS = SIDE * SIDE,
    POOL = 40 * ELEMENTS,
    CALLS = 150,
    BATCH = 6,
    ROW_MAJOR = 101,
    NO_TRANSPOSE = 111,
};

/* NOLINTNEXTLINE(readability-identifier-naming): Fortran's name */
void dgemm_(const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
            const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
            const double *beta, double *c, const int *ldc);
void cblas_dgemm_batch_strided(int order, int op_a, int op_b, int m, int n, int k, double alpha,
                               const double *a, int lda, int a_stride, const double *b, int ldb,
                               int b_stride, double beta, double *c, int ldc, int c_stride,
                               int batch);

static double actual[POOL], expected[POOL];

static int below(int limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1;
    return (int)(state >> 33) % limit;
}

static void add_product(const double *a, const double *b, double *c) {
    for (int i = 0; i < ELEMENTS * SIDE; i++)
        c[i / SIDE] += a[i / SIDE % SIDE + i % SIDE * SIDE] * b[i % SIDE + i / ELEMENTS * SIDE];
}

/* B is a permutation, so the sums stay exact. */
static void run_random_products(void) {
    static const double turns[2][ELEMENTS] = {{0, 1, 0, 0, 0, 1, 1, 0, 0},
                                              {0, 0, 1, 0, 1, 0, 1, 0, 0}};
    const int side = SIDE;
    const double one = 1;

    dotrt_blas_begin();
    for (int call = 0; call < CALLS; call++) {
        int c = below(POOL / 2), a = (c + ELEMENTS + below(POOL / 4)) % (POOL - ELEMENTS);
        const double *b = turns[below(2)];

        dgemm_("N", "N", &side, &side, &side, &one, actual + a, &side, b, &side, &one, actual + c,
               &side);
        add_product(expected + a, b, expected + c);
    }
    dotrt_blas_end();
}

/* Row-major, so the operands change places. */
static void run_batch(void) {
    const int b = BATCH * ELEMENTS, c = 2 * b;

    cblas_dgemm_batch_strided(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, SIDE, SIDE, SIDE, 1, actual,
                              SIDE, ELEMENTS, actual + b, SIDE, ELEMENTS, 1, actual + c, SIDE,
                              ELEMENTS, BATCH);
    for (int at = 0; at < b; at += ELEMENTS)
        add_product(expected + b + at, expected + at, expected + c + at);
}

/* This exit handler is registered first, so it runs after any library's handler. */
static void multiply_at_exit(void) {
    run_batch();
}

int main(void) {
    if (unsetenv("OMP_PROC_BIND") != 0 || atexit(multiply_at_exit) != 0)
        return 2;

    for (int i = 0; i < POOL; i++)
        actual[i] = expected[i] = below(7) - 3;

    run_batch();
    run_random_products();

    for (int i = 0; i < POOL; i++) {
        if (actual[i] != expected[i]) {
            fprintf(stderr, "element %d is %g, and not %g\n", i, actual[i], expected[i]);
            return 1;
        }
    }

    if (getenv("OMP_PROC_BIND")) {
        fputs("the environment has changed\n", stderr);
        return 1;
    }
    return 0;
}
