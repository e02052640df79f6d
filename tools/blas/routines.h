/* The routines for one element type: routines.c includes this file for float and for double.
 * Fortran passes the length of each character argument after the other arguments. C callers omit
 * those lengths, and they are never read. */

static bool NAMED(take_gemm)(int order, int op_a, int op_b, int m, int n, int k, REAL alpha,
                             const REAL *a, int lda, const REAL *b, int ldb, REAL beta,
                             const REAL *c, int ldc) {
    dotrt_call call = {.routine = DOTRT_GEMM,
                       .m = m,
                       .n = n,
                       .k = k,
                       .a = operand_of(TYPE, op_a, a, lda),
                       .b = operand_of(TYPE, op_b, b, ldb),
                       .c = operand_of(TYPE, NO_TRANSPOSE, c, ldc)};
    return take_in_order(order, (struct product){call, alpha, beta});
}

static bool NAMED(take_gemv)(int order, int op, int m, int n, REAL alpha, const REAL *a, int lda,
                             const REAL *x, int x_step, REAL beta, const REAL *y, int y_step) {
    dotrt_call call = {.routine = DOTRT_GEMV,
                       .m = m,
                       .n = n,
                       .a = operand_of(TYPE, op, a, lda),
                       .b = operand_of(TYPE, NO_TRANSPOSE, x, x_step),
                       .c = operand_of(TYPE, NO_TRANSPOSE, y, y_step)};
    return take_in_order(order, (struct product){call, alpha, beta});
}

ROUTINE(FORTRAN(gemm),
        (const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
         const REAL *alpha, const REAL *a, const int *lda, const REAL *b, const int *ldb,
         const REAL *beta, REAL *c, const int *ldc, ...)) {
    if (!NAMED(take_gemm)(COLUMN_MAJOR, op_of_letter(op_a), op_of_letter(op_b), *m, *n, *k, *alpha,
                          a, *lda, b, *ldb, *beta, c, *ldc))
        PASS_ON(FORTRAN(gemm), op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, (size_t)1,
                (size_t)1);
}

ROUTINE(FORTRAN(gemv), (const char *op, const int *m, const int *n, const REAL *alpha,
                        const REAL *a, const int *lda, const REAL *x, const int *x_step,
                        const REAL *beta, REAL *y, const int *y_step, ...)) {
    if (!NAMED(take_gemv)(COLUMN_MAJOR, op_of_letter(op), *m, *n, *alpha, a, *lda, x, *x_step,
                          *beta, y, *y_step))
        PASS_ON(FORTRAN(gemv), op, m, n, alpha, a, lda, x, x_step, beta, y, y_step, (size_t)1);
}

ROUTINE(CBLAS(gemm), (int order, int op_a, int op_b, int m, int n, int k, REAL alpha, const REAL *a,
                      int lda, const REAL *b, int ldb, REAL beta, REAL *c, int ldc)) {
    if (!NAMED(take_gemm)(order, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))
        PASS_ON(CBLAS(gemm), order, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

ROUTINE(CBLAS(gemv), (int order, int op, int m, int n, REAL alpha, const REAL *a, int lda,
                      const REAL *x, int x_step, REAL beta, REAL *y, int y_step)) {
    if (!NAMED(take_gemv)(order, op, m, n, alpha, a, lda, x, x_step, beta, y, y_step))
        PASS_ON(CBLAS(gemv), order, op, m, n, alpha, a, lda, x, x_step, beta, y, y_step);
}

/* The batch routines are MKL's. Few libraries have them, so each member goes through plain gemm. */

ROUTINE(FORTRAN(gemm_batch),
        (const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
         const REAL *alpha, const REAL *const *a, const int *lda, const REAL *const *b,
         const int *ldb, const REAL *beta, REAL *const *c, const int *ldc, const int *groups,
         const int *sizes)) {
    size_t at = 0;
    dotrt_blas_begin();

    for (int g = 0; g < *groups; g++) {
        for (int i = 0; i < sizes[g]; i++, at++)
            FORTRAN(gemm)
        (op_a + g, op_b + g, m + g, n + g, k + g, alpha + g, a[at], lda + g, b[at], ldb + g,
         beta + g, c[at], ldc + g);
    }
    dotrt_blas_end();
}

ROUTINE(CBLAS(gemm_batch), (int order, const int *op_a, const int *op_b, const int *m, const int *n,
                            const int *k, const REAL *alpha, const REAL *const *a, const int *lda,
                            const REAL *const *b, const int *ldb, const REAL *beta, REAL *const *c,
                            const int *ldc, int groups, const int *sizes)) {
    size_t at = 0;
    dotrt_blas_begin();

    for (int g = 0; g < groups; g++) {
        for (int i = 0; i < sizes[g]; i++, at++)
            CBLAS(gemm)
        (order, op_a[g], op_b[g], m[g], n[g], k[g], alpha[g], a[at], lda[g], b[at], ldb[g], beta[g],
         c[at], ldc[g]);
    }
    dotrt_blas_end();
}

ROUTINE(FORTRAN(gemm_batch_strided),
        (const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
         const REAL *alpha, const REAL *a, const int *lda, const int *a_stride, const REAL *b,
         const int *ldb, const int *b_stride, const REAL *beta, REAL *c, const int *ldc,
         const int *c_stride, const int *batch)) {
    dotrt_blas_begin();
    for (ptrdiff_t i = 0; i < *batch; i++)
        FORTRAN(gemm)
    (op_a, op_b, m, n, k, alpha, a + i * *a_stride, lda, b + i * *b_stride, ldb, beta,
     c + i * *c_stride, ldc);
    dotrt_blas_end();
}

ROUTINE(CBLAS(gemm_batch_strided),
        (int order, int op_a, int op_b, int m, int n, int k, REAL alpha, const REAL *a, int lda,
         int a_stride, const REAL *b, int ldb, int b_stride, REAL beta, REAL *c, int ldc,
         int c_stride, int batch)) {
    dotrt_blas_begin();
    for (ptrdiff_t i = 0; i < batch; i++)
        CBLAS(gemm)
    (order, op_a, op_b, m, n, k, alpha, a + i * a_stride, lda, b + i * b_stride, ldb, beta,
     c + i * c_stride, ldc);
    dotrt_blas_end();
}

static void NAMED(pass_on)(const dotrt_call *call, REAL alpha, REAL beta) {
    int m = (int)call->m, n = (int)call->n, k = (int)call->k;
    int lda = (int)call->a.ld, ldb = (int)call->b.ld, ldc = (int)call->c.ld;

    if (call->routine == DOTRT_GEMM)
        PASS_ON(FORTRAN(gemm), letter_of(&call->a), letter_of(&call->b), &m, &n, &k, &alpha,
                call->a.address, &lda, call->b.address, &ldb, &beta, (REAL *)call->c.address, &ldc,
                (size_t)1, (size_t)1);
    else
        PASS_ON(FORTRAN(gemv), letter_of(&call->a), &m, &n, &alpha, call->a.address, &lda,
                call->b.address, &ldb, &beta, (REAL *)call->c.address, &ldc, (size_t)1);
}
