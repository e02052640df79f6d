/* The solver that calls OpenBLAS's GEMM, which has f32, f64, c64 and c128. */
#include "runtime/cpu/solver.h"

#include <cblas.h>

#include "base/numbers.h"
#include "thunks/gemm_offer.h"

/* The time of a call that computes nothing, and the rows and columns that it works on at once. */
static const double call_seconds = 1e-7;
enum {
    KERNEL_WIDTH = 8
};

static enum CBLAS_TRANSPOSE transpose_of(const struct thunk *step, const struct matrix *matrix) {
    if (!matrix->transposed)
        return CblasNoTrans;
    return step->contraction.conjugate[matrix->access] ? CblasConjTrans : CblasTrans;
}

static void *matrix_at(const struct thunk *step, const struct addresses *addresses,
                       const struct matrix *matrix, int64_t call, int64_t batch) {
    const struct access *access = thunk_access(step, matrix->access);
    int64_t offset =
        access_offset(&step->nest, access, ROLE_LOOP, call) + batch * matrix->batch_stride;
    return access_address(addresses, access) + offset * type_bytes(access->type);
}

static void call_gemm(const struct thunk *step, const struct gemm *gemm, const void *a,
                      const void *b, void *d) {
    enum CBLAS_TRANSPOSE op_a = transpose_of(step, &gemm->a), op_b = transpose_of(step, &gemm->b);
    int m = (int)gemm->m, n = (int)gemm->n, k = (int)gemm->k;
    int lda = (int)gemm->a.ld, ldb = (int)gemm->b.ld, ldd = (int)gemm->d.ld;

    struct coefficient alpha = step->contraction.alpha, beta = step->contraction.beta;
    float short_alpha[] = {(float)alpha.real, (float)alpha.imag};
    float short_beta[] = {(float)beta.real, (float)beta.imag};

    switch (step->contraction.accumulator) {
    case DOTRT_F32:
        cblas_sgemm(CblasColMajor, op_a, op_b, m, n, k, short_alpha[0], a, lda, b, ldb,
                    short_beta[0], d, ldd);
        break;
    case DOTRT_F64:
        cblas_dgemm(CblasColMajor, op_a, op_b, m, n, k, alpha.real, a, lda, b, ldb, beta.real, d,
                    ldd);
        break;
    case DOTRT_C64:
        cblas_cgemm(CblasColMajor, op_a, op_b, m, n, k, short_alpha, a, lda, b, ldb, short_beta, d,
                    ldd);
        break;
    default:
        cblas_zgemm(CblasColMajor, op_a, op_b, m, n, k, &alpha, a, lda, b, ldb, &beta, d, ldd);
    }
}

static void run_gemm(const struct thunk *step, const struct addresses *addresses) {
    struct gemm gemm;
    gemm_describe(&step->nest, &gemm);

    for (int64_t call = 0; call < gemm.calls; call++) {
        for (int64_t batch = 0; batch < gemm.batch; batch++)
            call_gemm(step, &gemm, matrix_at(step, addresses, &gemm.a, call, batch),
                      matrix_at(step, addresses, &gemm.b, call, batch),
                      matrix_at(step, addresses, &gemm.d, call, batch));
    }
}

static bool choose_form(const struct thunk *thunk, const struct target *target,
                        struct gemm_form *form) {
    (void)target;
    dotrt_type type = thunk->contraction.accumulator;

    if (type_is_exact(type))
        type = holds_integer_sums(thunk, DOTRT_F32) ? DOTRT_F32 : DOTRT_F64;

    *form = gemm_form_of(type);
    return !thunk_has_epilogue(thunk) &&
           (!type_is_exact(thunk->contraction.accumulator) || holds_integer_sums(thunk, type));
}

static double estimate(const struct thunk *thunk, const struct gemm *gemm,
                       const struct target *target) {
    double m = (double)round_up(gemm->m, KERNEL_WIDTH), n = (double)round_up(gemm->n, KERNEL_WIDTH);
    double k = (double)gemm->k;
    dotrt_type type = thunk->contraction.accumulator;

    /* OpenBLAS packs both operands in every call. */
    double flops = (type_kind(type) == KIND_COMPLEX ? 8 : 2) * m * n * k;
    double bytes = (m * k + n * k + m * n) * type_bytes(type);

    return (double)gemm->calls * (double)gemm->batch *
           (call_seconds + flops / target->rates[type] + bytes / target->bandwidth);
}

static const struct gemm_library openblas = {
    .padding = 1,
    .max_calls = INT64_MAX,
    .choose_form = choose_form,
    .estimate = estimate,
};

static bool offer_openblas(const struct solver *solver, const struct thunk *thunk,
                           struct offer *offer) {
    return offer_gemm(&openblas, solver, thunk, offer);
}

const struct cpu_solver openblas_gemm_solver = {
    {"openblas", THUNK_CONTRACTION, .calls_gemm = true, .offer = offer_openblas},
    .run = run_gemm,
};
