/* Shape rules for the elementwise operations. */
#include "ir/rules/shape_rules.h"

#include <inttypes.h>

static dotrt_error *verify_kind(enum op op, dotrt_type type) {
    if (!(op_table[op].kinds >> type_kind(type) & 1))
        return INVALID("%s does not take %s", op_name(op), type_name(type));
    return NULL;
}

static dotrt_error *verify_alike(const dotrt_shape *a, const dotrt_shape *b) {
    if (a->type != b->type || !shape_same_dims(a, b))
        return INVALID("the operands are %s and %s, but must have the same type and dimensions",
                       shape_text(a).string, shape_text(b).string);
    return NULL;
}

/* A select's predicate and a clamp's limits may be scalars. */
static dotrt_error *verify_alike_or_scalar(const dotrt_shape *operand, const char *role,
                                           dotrt_type type, const dotrt_shape *values) {
    if (operand->type != type || (operand->rank > 0 && !shape_same_dims(operand, values)))
        return INVALID("the %s is %s, but must be %s, and a scalar or as large as %s", role,
                       shape_text(operand).string, type_name(type), shape_text(values).string);
    return NULL;
}

dotrt_error *infer_same(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *first = signature->operands[0];
    TRY(verify_kind(signature->op, first->type));

    for (int i = 1; i < signature->operand_count; i++)
        TRY(verify_alike(first, signature->operands[i]));

    *result = shape_row_major(first);
    return NULL;
}

dotrt_error *infer_real_part(const struct signature *signature, dotrt_shape *result) {
    TRY(infer_same(signature, result));
    result->type = type_of_parts(result->type);
    return NULL;
}

dotrt_error *infer_predicate(const struct signature *signature, dotrt_shape *result) {
    TRY(infer_same(signature, result));
    result->type = DOTRT_PRED;
    return NULL;
}

dotrt_error *infer_complex(const struct signature *signature, dotrt_shape *result) {
    TRY(infer_same(signature, result));
    if (result->type != DOTRT_F32 && result->type != DOTRT_F64)
        return INVALID("complex takes f32 or f64, not %s", type_name(result->type));

    result->type = result->type == DOTRT_F32 ? DOTRT_C64 : DOTRT_C128;
    return NULL;
}

dotrt_error *infer_compare(const struct signature *signature, dotrt_shape *result) {
    dotrt_type type = signature->operands[0]->type;
    enum comparison comparison = signature->attributes->comparison;
    bool fits = comparison == COMPARISON_FLOAT ||
                (comparison == COMPARISON_TOTAL_ORDER && type_kind(type) == KIND_FLOAT) ||
                (comparison == COMPARISON_SIGNED && type_kind(type) == KIND_SIGNED) ||
                (comparison == COMPARISON_UNSIGNED && type_kind(type) <= KIND_UNSIGNED);

    if (!fits)
        return INVALID("a %s comparison does not take %s",
                       attribute_table[ATTRIBUTE_COMPARISON].choices[comparison], type_name(type));
    return infer_predicate(signature, result);
}

dotrt_error *infer_select(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *const *operands = signature->operands;
    TRY(verify_alike(operands[1], operands[2]));
    TRY(verify_alike_or_scalar(operands[0], "predicate", DOTRT_PRED, operands[1]));

    *result = shape_row_major(operands[1]);
    return NULL;
}

dotrt_error *infer_clamp(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *values = signature->operands[1];
    TRY(verify_alike_or_scalar(signature->operands[0], "minimum", values->type, values));
    TRY(verify_alike_or_scalar(signature->operands[2], "maximum", values->type, values));

    *result = shape_row_major(values);
    return NULL;
}

dotrt_error *infer_convert(const struct signature *signature, dotrt_shape *result) {
    TRY(require_declared(signature));
    TRY(infer_same(signature, result));
    result->type = signature->declared->type;
    return NULL;
}

/* Between types of different widths, the array of the narrower type has one more dimension, at the
 * end. */
dotrt_error *infer_bitcast_convert(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    TRY(require_declared(signature));

    dotrt_type type = signature->declared->type;
    TRY(verify_kind(signature->op, operand->type));
    TRY(verify_kind(signature->op, type));

    int64_t dims[MAX_RANK + 1];
    int rank = operand->rank;
    for (int d = 0; d < rank; d++)
        dims[d] = operand->dims[d];

    if (type_bits(type) < type_bits(operand->type))
        dims[rank++] = type_bits(operand->type) / type_bits(type);

    if (type_bits(type) > type_bits(operand->type)) {
        int parts = type_bits(type) / type_bits(operand->type);
        if (rank == 0 || dims[--rank] != parts)
            return INVALID("to become %s, the last dimension of %s must be %d", type_name(type),
                           shape_text(operand).string, parts);
    }
    return shape_make(type, rank, dims, result);
}

dotrt_error *infer_reduce_precision(const struct signature *signature, dotrt_shape *result) {
    const struct attributes *attributes = signature->attributes;
    if (attributes->exponent_bits < 1 || attributes->mantissa_bits < 0)
        return INVALID("%" PRId64 " exponent bits and %" PRId64
                       " mantissa bits are too few: the least are 1 and 0",
                       attributes->exponent_bits, attributes->mantissa_bits);
    return infer_same(signature, result);
}
