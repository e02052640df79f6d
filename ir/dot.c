#include "ir/dot.h"

#include <inttypes.h>

#include "ir/shape_rules.h"

int dot_free_dims(int rank, struct int_list batch, struct int_list contracting,
                  int64_t *free_dims) {
    int count = 0;
    for (int d = 0; d < rank; d++) {
        if (int_list_find(batch, d) < 0 && int_list_find(contracting, d) < 0)
            free_dims[count++] = d;
    }
    return count;
}

dotrt_type dot_accumulator(dotrt_type lhs, dotrt_type rhs, dotrt_type result,
                           enum algorithm algorithm) {
    if (type_is_exact(result))
        return result;

    bool doubles = algorithm == ALGORITHM_F64 || type_of_parts(lhs) == DOTRT_F64 ||
                   type_of_parts(rhs) == DOTRT_F64 || type_of_parts(result) == DOTRT_F64;

    if (type_kind(result) == KIND_COMPLEX)
        return doubles ? DOTRT_C128 : DOTRT_C64;
    return doubles ? DOTRT_F64 : DOTRT_F32;
}

static dotrt_error *verify_pairs(const char *role, struct int_list lhs_dims, const dotrt_shape *lhs,
                                 struct int_list rhs_dims, const dotrt_shape *rhs) {
    if (lhs_dims.count != rhs_dims.count)
        return INVALID("lhs_%s_dims has %d entries, but rhs_%s_dims has %d", role, lhs_dims.count,
                       role, rhs_dims.count);

    for (int i = 0; i < lhs_dims.count; i++) {
        int64_t left = lhs_dims.items[i];
        int64_t right = rhs_dims.items[i];

        if (lhs->dims[left] != rhs->dims[right])
            return INVALID("%s dimensions differ: dimension %" PRId64 " of %s is %" PRId64
                           ", but dimension %" PRId64 " of %s is %" PRId64,
                           role, left, shape_text(lhs).string, lhs->dims[left], right,
                           shape_text(rhs).string, rhs->dims[right]);
    }
    return NULL;
}

static int append_unlisted(const dotrt_shape *shape, const bool *listed, int64_t *dims, int rank) {
    for (int d = 0; d < shape->rank; d++) {
        if (!listed[d])
            dims[rank++] = shape->dims[d];
    }
    return rank;
}

dotrt_error *infer_dot(const struct signature *signature, dotrt_shape *result) {
    const struct attributes *dot = signature->attributes;
    const dotrt_shape *lhs = signature->operands[0];
    const dotrt_shape *rhs = signature->operands[1];
    bool lhs_listed[MAX_RANK] = {false};
    bool rhs_listed[MAX_RANK] = {false};

    TRY(verify_dimensions(dot->lhs_batch_dims, "lhs_batch_dims", lhs, lhs_listed));
    TRY(verify_dimensions(dot->lhs_contracting_dims, "lhs_contracting_dims", lhs, lhs_listed));
    TRY(verify_dimensions(dot->rhs_batch_dims, "rhs_batch_dims", rhs, rhs_listed));
    TRY(verify_dimensions(dot->rhs_contracting_dims, "rhs_contracting_dims", rhs, rhs_listed));
    TRY(verify_pairs("batch", dot->lhs_batch_dims, lhs, dot->rhs_batch_dims, rhs));
    TRY(verify_pairs("contracting", dot->lhs_contracting_dims, lhs, dot->rhs_contracting_dims,
                     rhs));

    int64_t dims[2 * MAX_RANK];
    int rank = 0;
    for (; rank < dot->lhs_batch_dims.count; rank++)
        dims[rank] = lhs->dims[dot->lhs_batch_dims.items[rank]];

    rank = append_unlisted(lhs, lhs_listed, dims, rank);
    rank = append_unlisted(rhs, rhs_listed, dims, rank);

    const dotrt_shape *declared = signature->declared;
    dotrt_type type = declared ? declared->type : type_promote(lhs->type, rhs->type);
    return shape_make(type, rank, dims, result);
}
