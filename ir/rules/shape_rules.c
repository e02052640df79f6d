/* Shape rules for the operations that create, move or reduce elements. */
#include "ir/rules/shape_rules.h"

#include <inttypes.h>

#include "base/numbers.h"

dotrt_error *verify_dimensions(struct int_list list, const char *list_name,
                               const dotrt_shape *shape, bool *listed) {
    FOR_EACH_VALUE(int64_t, d, list) {
        if (d < 0 || d >= shape->rank)
            return INVALID("%s lists dimension %" PRId64 ", but %s has rank %d", list_name, d,
                           shape_text(shape).string, shape->rank);
        if (listed[d])
            return INVALID("%s lists dimension %" PRId64 " of %s, which is already used", list_name,
                           d, shape_text(shape).string);
        listed[d] = true;
    }
    return NULL;
}

int append_unlisted(const dotrt_shape *shape, const bool *listed, int64_t *dims, int rank) {
    for (int d = 0; d < shape->rank; d++) {
        if (!listed[d])
            dims[rank++] = shape->dims[d];
    }
    return rank;
}

dotrt_error *verify_one_dimension(struct int_list dimensions, const dotrt_shape *shape) {
    if (dimensions.count != 1)
        return INVALID("dimensions has %d entries, but must have one", dimensions.count);
    return verify_dimensions(dimensions, "dimensions", shape, (bool[MAX_RANK]){false});
}

dotrt_error *require_declared(const struct signature *signature) {
    if (!signature->declared)
        return INVALID("%s needs a shape, since none can be inferred", op_name(signature->op));
    return NULL;
}

dotrt_error *verify_entry_count(int count, const char *list_name, const dotrt_shape *shape) {
    if (count != shape->rank)
        return INVALID("%s has %d entries, but %s has rank %d", list_name, count,
                       shape_text(shape).string, shape->rank);
    return NULL;
}

static dotrt_error *verify_scalar(const dotrt_shape *shape, const char *role, dotrt_type type) {
    if (shape->rank != 0 || shape->type != type)
        return INVALID("the %s is %s, but must be %s[]", role, shape_text(shape).string,
                       type_name(type));
    return NULL;
}

dotrt_error *infer_declared(const struct signature *signature, dotrt_shape *result) {
    TRY(require_declared(signature));
    if (signature->op == OP_CONSTANT && !signature->attributes->literal)
        return INVALID("the constant has no literal");

    *result = shape_row_major(signature->declared);
    return NULL;
}

dotrt_error *infer_iota(const struct signature *signature, dotrt_shape *result) {
    TRY(infer_declared(signature, result));

    bool listed[MAX_RANK] = {false};
    struct int_list dimension = {&signature->attributes->iota_dimension, 1};
    return verify_dimensions(dimension, "iota_dimension", result, listed);
}

dotrt_error *verify_reduced_type(enum op op, dotrt_type type) {
    if (!(op_table[op].kinds >> type_kind(type) & 1))
        return INVALID("%s cannot reduce %s", op_name(op), type_name(type));
    return NULL;
}

dotrt_error *infer_reduce(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    enum op op = reducer_op(signature->attributes->reducer);
    bool reduced[MAX_RANK] = {false};

    TRY(verify_dimensions(signature->attributes->dimensions, "dimensions", operand, reduced));
    TRY(verify_scalar(signature->operands[1], "initial value", operand->type));
    TRY(verify_reduced_type(op, operand->type));

    int64_t dims[MAX_RANK];
    return shape_make(operand->type, append_unlisted(operand, reduced, dims, 0), dims, result);
}

dotrt_error *infer_cumulative(const struct signature *signature, dotrt_shape *result) {
    *result = shape_row_major(signature->operands[0]);
    TRY(verify_one_dimension(signature->attributes->dimensions, result));
    return verify_reduced_type(reducer_op(signature->attributes->reducer), result->type);
}

dotrt_error *infer_argsort(const struct signature *signature, dotrt_shape *result) {
    const struct attributes *sort = signature->attributes;
    dotrt_shape keys = *signature->operands[0];
    TRY(verify_one_dimension(sort->dimensions, &keys));

    int64_t *length = &keys.dims[sort->dimensions.items[0]];
    if (type_kind(keys.type) == KIND_COMPLEX)
        return INVALID("the keys are %s, but complex numbers have no order", type_name(keys.type));
    if (*length > INT32_MAX)
        return UNSUPPORTED("a sort of %" PRId64 " keys passes the limit of %d", *length, INT32_MAX);
    if (sort->k < 0 || sort->k > *length)
        return INVALID("k is %" PRId64 ", but there are %" PRId64 " keys to choose from", sort->k,
                       *length);

    if (sort->k > 0)
        *length = sort->k;
    return shape_make(DOTRT_S32, keys.rank, keys.dims, result);
}

dotrt_error *infer_custom(const struct signature *signature, dotrt_shape *result) {
    TRY(infer_declared(signature, result));
    if (signature->attributes->control)
        return NULL;

    if (signature->operand_count > MAX_CUSTOM_OPERANDS)
        return UNSUPPORTED("%d operands pass a custom call's limit of %d", signature->operand_count,
                           MAX_CUSTOM_OPERANDS);

    bool has_nibbles = type_bits(result->type) == 4;
    for (int i = 0; i < signature->operand_count; i++)
        has_nibbles |= type_bits(signature->operands[i]->type) == 4;
    return has_nibbles ? UNSUPPORTED("a custom call takes and gives no 4-bit arrays") : NULL;
}

dotrt_error *infer_copy(const struct signature *signature, dotrt_shape *result) {
    *result = shape_row_major(signature->operands[0]);
    return NULL;
}

dotrt_error *infer_transpose(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    struct int_list order = signature->attributes->dimensions;
    bool listed[MAX_RANK] = {false};

    TRY(verify_entry_count(order.count, "dimensions", operand));
    TRY(verify_dimensions(order, "dimensions", operand, listed));

    int64_t dims[MAX_RANK];
    for (int d = 0; d < order.count; d++)
        dims[d] = operand->dims[order.items[d]];
    return shape_make(operand->type, order.count, dims, result);
}

dotrt_error *infer_reshape(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    TRY(infer_declared(signature, result));

    if (shape_elements(operand) != shape_elements(result))
        return INVALID("%s has %" PRId64 " elements, but %s has %" PRId64,
                       shape_text(operand).string, shape_elements(operand),
                       shape_text(result).string, shape_elements(result));

    result->type = operand->type;
    return NULL;
}

dotrt_error *infer_broadcast(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    struct int_list places = signature->attributes->dimensions;
    bool listed[MAX_RANK] = {false};

    TRY(infer_declared(signature, result));
    TRY(verify_entry_count(places.count, "dimensions", operand));
    TRY(verify_dimensions(places, "dimensions", result, listed));

    for (int d = 0; d < operand->rank; d++) {
        if (operand->dims[d] != 1 && operand->dims[d] != result->dims[places.items[d]])
            return INVALID("dimension %d of %s cannot be broadcast to dimension %" PRId64 " of %s",
                           d, shape_text(operand).string, places.items[d],
                           shape_text(result).string);
    }

    result->type = operand->type;
    return NULL;
}

dotrt_error *infer_slice(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    struct int_list slice = signature->attributes->slice;
    TRY(verify_entry_count(slice.count / 3, "slice", operand));

    int64_t dims[MAX_RANK];
    for (int d = 0; d < operand->rank; d++) {
        struct slice_range range = slice_range(slice, d);
        if (range.start < 0 || range.start > range.limit || range.limit > operand->dims[d] ||
            range.stride < 1)
            return INVALID("[%" PRId64 ":%" PRId64 ":%" PRId64
                           "] is no slice of dimension %d of %s",
                           range.start, range.limit, range.stride, d, shape_text(operand).string);

        int64_t length = range.limit - range.start;
        dims[d] = length == 0 ? 0 : (length - 1) / range.stride + 1;
    }
    return shape_make(operand->type, operand->rank, dims, result);
}

dotrt_error *infer_reverse(const struct signature *signature, dotrt_shape *result) {
    bool listed[MAX_RANK] = {false};
    *result = shape_row_major(signature->operands[0]);
    return verify_dimensions(signature->attributes->dimensions, "dimensions", result, listed);
}

dotrt_error *infer_concatenate(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *first = signature->operands[0];
    struct int_list along = signature->attributes->dimensions;
    TRY(verify_one_dimension(along, first));

    int64_t d = along.items[0];
    *result = shape_row_major(first);

    for (int i = 1; i < signature->operand_count; i++) {
        const dotrt_shape *next = signature->operands[i];
        dotrt_shape fitting = *result;
        fitting.dims[d] = next->dims[d];

        if (next->type != first->type || !shape_same_dims(next, &fitting))
            return INVALID("%s and %s cannot be joined along dimension %" PRId64,
                           shape_text(first).string, shape_text(next).string, d);

        fitting.dims[d] += result->dims[d];
        TRY(shape_make(first->type, first->rank, fitting.dims, result));
    }
    return NULL;
}

static bool padded_size(int64_t size, struct padding padding, int64_t *padded) {
    int64_t gaps;
    if (padding.interior < 0 || padding.interior > MAX_ELEMENTS || padding.low < -MAX_ELEMENTS ||
        padding.low > MAX_ELEMENTS || padding.high < -MAX_ELEMENTS || padding.high > MAX_ELEMENTS ||
        !checked_multiply(max64(size - 1, 0), padding.interior, &gaps) || gaps > MAX_ELEMENTS)
        return false;

    *padded = padding.low + size + gaps + padding.high;
    return *padded >= 0;
}

dotrt_error *infer_pad(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    struct int_list paddings = signature->attributes->padding;

    TRY(verify_scalar(signature->operands[1], "padding value", operand->type));
    TRY(verify_entry_count(paddings.count / 3, "padding", operand));

    int64_t dims[MAX_RANK];
    for (int d = 0; d < operand->rank; d++) {
        struct padding padding = padding_at(paddings, d);
        if (!padded_size(operand->dims[d], padding, &dims[d]))
            return INVALID("low %" PRId64 ", high %" PRId64 ", interior %" PRId64
                           " is no padding of dimension %d of %s",
                           padding.low, padding.high, padding.interior, d,
                           shape_text(operand).string);
    }
    return shape_make(operand->type, operand->rank, dims, result);
}
