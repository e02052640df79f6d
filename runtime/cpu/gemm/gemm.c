/* Locates the matrices of a GEMM step, and picks the type in which a library computes it. */
#include "runtime/cpu/gemm/gemm.h"

static char *matrix_at(const struct thunk *step, const struct addresses *addresses,
                       const struct matrix *matrix, int64_t call, int64_t batch) {
    const struct access *access = thunk_access(step, matrix->access);
    int64_t offset =
        access_offset(&step->nest, access, ROLE_LOOP, call) + batch * matrix->batch_stride;
    return access_address(addresses, access) + offset * type_bytes(access->type);
}

struct operands gemm_operands(const struct thunk *step, const struct gemm *gemm,
                              const struct addresses *addresses, int64_t index) {
    int64_t call = index / gemm->batch, batch = index % gemm->batch;

    return (struct operands){matrix_at(step, addresses, &gemm->a, call, batch),
                             matrix_at(step, addresses, &gemm->b, call, batch),
                             matrix_at(step, addresses, &gemm->d, call, batch)};
}

struct operands gemm_columns_from(const struct gemm *gemm, struct operands operands, int bytes,
                                  int64_t first) {
    operands.b += first * (gemm->b.transposed ? 1 : gemm->b.ld) * bytes;
    operands.d += first * gemm->d.ld * bytes;
    return operands;
}

bool choose_wide_form(const struct thunk *thunk, const struct target *target,
                      struct gemm_form *form) {
    (void)target;
    dotrt_type type = thunk->contraction.accumulator;

    if (type_is_exact(type))
        type = holds_integer_sums(thunk, DOTRT_F32) ? DOTRT_F32 : DOTRT_F64;

    *form = gemm_form_of(type);
    return !thunk_has_epilogue(thunk) &&
           (!type_is_exact(thunk->contraction.accumulator) || holds_integer_sums(thunk, type));
}
