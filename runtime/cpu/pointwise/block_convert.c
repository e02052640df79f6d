/* Type conversions of blocks. Common conversions have vectorised loops. The rest go element by
 * element through scalar_convert, which defines the result of all of them. */
#include "runtime/cpu/pointwise/block.h"

#include <math.h>

#include "runtime/cpu/pointwise/halves.h"

static bool convert_floats(struct block *result, dotrt_type type, struct block_operands in) {
    const float *a = in.a->floats;

    switch (type) {
    case DOTRT_F16:
        EACH(floats, float_from_f16(f16_from_float(a[i])));
    case DOTRT_BF16:
        EACH(floats, float_from_bf16(bf16_from_float(a[i])));
    case DOTRT_F32:
        EACH(floats, a[i]);
    case DOTRT_F64:
        EACH(doubles, a[i]);
    default:
        return false;
    }
    return true;
}

static bool convert_doubles(struct block *result, dotrt_type type, struct block_operands in) {
    const double *a = in.a->doubles;

    switch (type) {
    case DOTRT_F32:
        EACH(floats, (float)a[i]);
    case DOTRT_F64:
        EACH(doubles, a[i]);
    default:
        return false;
    }
    return true;
}

static bool convert_integers(struct block *result, dotrt_type type, struct block_operands in) {
    const uint64_t *a = in.a->integers;

    switch (in.type == DOTRT_U64 ? DOTRT_U64 : type) {
    case DOTRT_F32:
        EACH(floats, (float)(int64_t)a[i]);
    case DOTRT_F64:
        EACH(doubles, (double)(int64_t)a[i]);
    default:
        if (!type_is_exact(type))
            return false;
        EACH(integers, integer_wrap(type, a[i]));
    }
    return true;
}

static int64_t saturate(double value) {
    if (fabs(value) < 0x1p63)
        return (int64_t)value;
    return isnan(value) ? 0 : value < 0 ? INT64_MIN : INT64_MAX;
}

VECTORISED static bool convert_quickly(struct block *result, dotrt_type type,
                                       struct block_operands in) {
    enum holder holder = holder_of(in.type);

    if (type == DOTRT_S64 && (holder == HOLDS_FLOATS || holder == HOLDS_DOUBLES)) {
        for (int i = 0; i < in.count; i++)
            result->integers[i] =
                saturate(holder == HOLDS_FLOATS ? in.a->floats[i] : in.a->doubles[i]);
        return true;
    }

    if (holder == HOLDS_FLOATS)
        return convert_floats(result, type, in);
    if (holder == HOLDS_DOUBLES)
        return convert_doubles(result, type, in);
    return holder == HOLDS_INTEGERS && convert_integers(result, type, in);
}

void block_convert(struct block *result, dotrt_type type, struct block_operands in) {
    if (convert_quickly(result, type, in))
        return;

    for (int i = 0; i < in.count; i++)
        block_set(result, type, i, scalar_convert(block_get(in.a, in.type, i), in.type, type));
}
