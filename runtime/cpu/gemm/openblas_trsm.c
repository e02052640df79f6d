/* The solver that calls OpenBLAS's TRSM for triangular solves. */
#include "runtime/cpu/solver.h"

#include "runtime/cpu/gemm/openblas_library.h"

static void run_trsm(const struct thunk *step, const struct share *share) {
    static const enum CBLAS_TRANSPOSE transposes[] = {CblasNoTrans, CblasTrans, CblasConjTrans};
    static const float short_one[] = {1, 0};
    static const double one[] = {1, 0};

    enum CBLAS_SIDE side = step->solve.left_side ? CblasLeft : CblasRight;
    enum CBLAS_UPLO half = step->solve.lower ? CblasLower : CblasUpper;
    enum CBLAS_DIAG diagonal = step->solve.unit_diagonal ? CblasUnit : CblasNonUnit;
    enum CBLAS_TRANSPOSE op = transposes[step->solve.transpose];

    dotrt_type type = thunk_access(step, 0)->type;
    int m = (int)nest_size(&step->nest, ROLE_M), n = (int)nest_size(&step->nest, ROLE_N);
    int order = step->solve.left_side ? m : n;

    for (int64_t batch = 0; batch < nest_size(&step->nest, ROLE_BATCH); batch++) {
        const void *a = access_address(share->addresses, thunk_access(step, 0)) +
                        batch * order * order * type_bytes(type);
        void *b = access_address(share->addresses, thunk_access(step, 1)) +
                  batch * m * n * type_bytes(type);

        if (type == DOTRT_F32)
            libopenblas.cblas_strsm(CblasRowMajor, side, half, op, diagonal, m, n, 1, a, order, b,
                                    n);
        else if (type == DOTRT_F64)
            libopenblas.cblas_dtrsm(CblasRowMajor, side, half, op, diagonal, m, n, 1, a, order, b,
                                    n);
        else if (type == DOTRT_C64)
            libopenblas.cblas_ctrsm(CblasRowMajor, side, half, op, diagonal, m, n, short_one, a,
                                    order, b, n);
        else
            libopenblas.cblas_ztrsm(CblasRowMajor, side, half, op, diagonal, m, n, one, a, order, b,
                                    n);
    }
}

const struct cpu_solver openblas_trsm_solver = {
    {"openblas", THUNK_SOLVE, .offer = offer_trsm},
    .run = run_trsm,
    .calls_openblas = true,
};
