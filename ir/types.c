/* The table of element types, and the encoding of floating-point values. */
#include "ir/types.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

const struct type_info type_table[TYPE_END] = {
    [DOTRT_PRED] = {"pred", "i1", KIND_PRED, .bits = 8},
    [DOTRT_S4] = {"s4", "i4", KIND_SIGNED, .bits = 4},
    [DOTRT_S8] = {"s8", "i8", KIND_SIGNED, .bits = 8},
    [DOTRT_S16] = {"s16", "i16", KIND_SIGNED, .bits = 16},
    [DOTRT_S32] = {"s32", "i32", KIND_SIGNED, .bits = 32},
    [DOTRT_S64] = {"s64", "i64", KIND_SIGNED, .bits = 64},
    [DOTRT_U4] = {"u4", "ui4", KIND_UNSIGNED, .bits = 4},
    [DOTRT_U8] = {"u8", "ui8", KIND_UNSIGNED, .bits = 8},
    [DOTRT_U16] = {"u16", "ui16", KIND_UNSIGNED, .bits = 16},
    [DOTRT_U32] = {"u32", "ui32", KIND_UNSIGNED, .bits = 32},
    [DOTRT_U64] = {"u64", "ui64", KIND_UNSIGNED, .bits = 64},
    [DOTRT_F4E2M1FN] = {"f4e2m1fn", "f4E2M1FN", KIND_FLOAT, 4, 2, 1, 1, FLOAT_SATURATING},
    [DOTRT_F8E4M3FN] = {"f8e4m3fn", "f8E4M3FN", KIND_FLOAT, 8, 4, 3, 7, FLOAT_FINITE},
    [DOTRT_F8E5M2] = {"f8e5m2", "f8E5M2", KIND_FLOAT, 8, 5, 2, 15, FLOAT_IEEE},
    [DOTRT_F8E4M3] = {"f8e4m3", "f8E4M3", KIND_FLOAT, 8, 4, 3, 7, FLOAT_IEEE},
    [DOTRT_F8E3M4] = {"f8e3m4", "f8E3M4", KIND_FLOAT, 8, 3, 4, 3, FLOAT_IEEE},
    [DOTRT_F8E4M3FNUZ] = {"f8e4m3fnuz", "f8E4M3FNUZ", KIND_FLOAT, 8, 4, 3, 8, FLOAT_UNSIGNED_ZERO},
    [DOTRT_F8E5M2FNUZ] = {"f8e5m2fnuz", "f8E5M2FNUZ", KIND_FLOAT, 8, 5, 2, 16, FLOAT_UNSIGNED_ZERO},
    [DOTRT_F8E4M3B11FNUZ] = {"f8e4m3b11fnuz", "f8E4M3B11FNUZ", KIND_FLOAT, 8, 4, 3, 11,
                             FLOAT_UNSIGNED_ZERO},
    [DOTRT_F8E8M0FNU] = {"f8e8m0fnu", "f8E8M0FNU", KIND_FLOAT, 8, 8, 0, 127, FLOAT_POWER_OF_TWO},
    [DOTRT_F16] = {"f16", "f16", KIND_FLOAT, 16, 5, 10, 15, FLOAT_IEEE},
    [DOTRT_BF16] = {"bf16", "bf16", KIND_FLOAT, 16, 8, 7, 127, FLOAT_IEEE},
    [DOTRT_F32] = {"f32", "f32", KIND_FLOAT, 32, 8, 23, 127, FLOAT_IEEE},
    [DOTRT_F64] = {"f64", "f64", KIND_FLOAT, 64, 11, 52, 1023, FLOAT_IEEE},
    [DOTRT_C64] = {"c64", "complex<f32>", KIND_COMPLEX, 64, 8, 23, 127, FLOAT_IEEE},
    [DOTRT_C128] = {"c128", "complex<f64>", KIND_COMPLEX, 128, 11, 52, 1023, FLOAT_IEEE},
};

dotrt_error *type_verify(dotrt_type type) {
    if (type == 0)
        return INVALID("its type is not set");
    return (unsigned)type < TYPE_END ? NULL : INVALID("%d is not an element type", (int)type);
}

bool type_find(const char *name, size_t length, dotrt_type *type) {
    for (int i = FIRST_TYPE; i < TYPE_END; i++) {
        const char *candidate = type_table[i].name;
        if (strlen(candidate) == length && memcmp(candidate, name, length) == 0) {
            *type = (dotrt_type)i;
            return true;
        }
    }
    return false;
}

dotrt_type type_of_parts(dotrt_type type) {
    if (type == DOTRT_C64)
        return DOTRT_F32;
    return type == DOTRT_C128 ? DOTRT_F64 : type;
}

dotrt_type type_widened(dotrt_type type) {
    return type_kind(type) == KIND_FLOAT && type_bits(type) < 32 ? DOTRT_F32 : type;
}

dotrt_type type_promote(dotrt_type a, dotrt_type b) {
    if (a == b)
        return a;

    dotrt_type higher = type_kind(a) > type_kind(b) ? a : b;
    dotrt_type lower = higher == a ? b : a;

    if (type_kind(higher) == KIND_COMPLEX)
        return type_of_parts(lower) == DOTRT_F64 ? DOTRT_C128 : higher;
    if (type_kind(lower) == KIND_FLOAT && type_bits(lower) == type_bits(higher))
        return DOTRT_F32; /* neither type can represent the other */
    if (lower == DOTRT_PRED || type_is_exact(lower) != type_is_exact(higher))
        return higher;
    return type_bits(lower) > type_bits(higher) ? lower : higher;
}

int64_t type_array_bytes(dotrt_type type, int64_t count) {
    return type_bits(type) == 4 ? (count + 1) / 2 : count * type_bytes(type);
}

double type_roundoff(dotrt_type type) {
    return ldexp(1, -type_table[type].mantissa_bits - 1);
}

/* Returns the bit pattern of the largest finite value. */
static uint64_t largest_bits(const struct type_info *info) {
    uint64_t all_ones = (UINT64_C(1) << (info->exponent_bits + info->mantissa_bits)) - 1;

    if (info->style == FLOAT_IEEE)
        return all_ones - (UINT64_C(1) << info->mantissa_bits);
    if (info->style == FLOAT_UNSIGNED_ZERO || info->style == FLOAT_SATURATING)
        return all_ones;
    return all_ones - 1;
}

double type_largest(dotrt_type type) {
    return float_decode(type_of_parts(type), largest_bits(&type_table[type]));
}

double type_smallest(dotrt_type type) {
    return float_decode(type_of_parts(type), type_table[type].style == FLOAT_POWER_OF_TWO ? 0 : 1);
}

static double power_of_two(int exponent) {
    return (union double_bits){.bits = (uint64_t)(exponent + 1023) << 52}.value;
}

double float_decode(dotrt_type type, uint64_t bits) {
    const struct type_info *info = &type_table[type];
    if (type == DOTRT_F64)
        return (union double_bits){.bits = bits}.value;
    if (info->style == FLOAT_POWER_OF_TWO)
        return bits > largest_bits(info) ? NAN : power_of_two((int)bits - info->bias);

    uint64_t sign_bit = UINT64_C(1) << (info->bits - 1);
    uint64_t magnitude = bits & (sign_bit - 1);
    double sign = bits & sign_bit ? -1 : 1;

    if (info->style == FLOAT_UNSIGNED_ZERO && bits == sign_bit)
        return NAN;
    if (magnitude > largest_bits(info)) {
        bool infinite = info->style == FLOAT_IEEE && magnitude == largest_bits(info) + 1;
        return copysign(infinite ? INFINITY : NAN, sign);
    }

    uint64_t hidden_bit = UINT64_C(1) << info->mantissa_bits;
    int exponent = (int)(magnitude >> info->mantissa_bits);
    uint64_t significand = (magnitude & (hidden_bit - 1)) | (exponent > 0 ? hidden_bit : 0);
    int scale = (exponent > 0 ? exponent : 1) - info->bias - info->mantissa_bits;
    return sign * (double)(int64_t)significand * power_of_two(scale);
}

static uint64_t encode_power_of_two(const struct type_info *info, double value) {
    uint64_t nan = largest_bits(info) + 1;
    if (!(value > 0) || isinf(value))
        return nan;

    int exponent = ilogb(value);
    int biased = exponent + (ldexp(value, -exponent) >= 1.5) + info->bias;
    if (biased < 0)
        return 0;
    return (uint64_t)biased < nan ? (uint64_t)biased : nan;
}

/* Returns the bit pattern of a finite magnitude. A magnitude that is too large gives a pattern
 * above largest_bits. */
static uint64_t encode_magnitude(const struct type_info *info, double magnitude) {
    int lowest_exponent = 1 - info->bias;
    int exponent = magnitude < power_of_two(lowest_exponent) ? lowest_exponent : ilogb(magnitude);

    /* A significand that rounds up to the next power of two carries into the exponent. */
    double significand = rint(magnitude * power_of_two(info->mantissa_bits - exponent));
    return ((uint64_t)(exponent - lowest_exponent) << info->mantissa_bits) + (uint64_t)significand;
}

uint64_t float_encode(dotrt_type type, double value) {
    const struct type_info *info = &type_table[type];
    if (type == DOTRT_F64)
        return (union double_bits){value}.bits;
    if (info->style == FLOAT_POWER_OF_TWO)
        return encode_power_of_two(info, value);

    uint64_t sign_bit = UINT64_C(1) << (info->bits - 1);
    uint64_t sign = signbit(value) ? sign_bit : 0;
    uint64_t too_large = largest_bits(info) + 1;
    uint64_t magnitude = fabs(value) < 0x1p200 ? encode_magnitude(info, fabs(value)) : too_large;

    if (info->style == FLOAT_UNSIGNED_ZERO) {
        if (magnitude >= too_large)
            return sign_bit;
        return magnitude == 0 ? 0 : sign | magnitude;
    }
    if (info->style == FLOAT_SATURATING) {
        /* XLA turns NaN into negative zero. */
        return isnan(value) ? sign_bit : sign | (magnitude < too_large ? magnitude : too_large - 1);
    }
    if (info->style == FLOAT_IEEE && isnan(value))
        return sign | too_large | (UINT64_C(1) << (info->mantissa_bits - 1));
    return sign | (magnitude < too_large ? magnitude : too_large);
}

uint64_t integer_wrap(dotrt_type type, uint64_t value) {
    if (type == DOTRT_PRED)
        return value != 0;

    int unused_bits = 64 - type_bits(type);
    if (type_kind(type) == KIND_SIGNED)
        return (uint64_t)((int64_t)(value << unused_bits) >> unused_bits);
    return value << unused_bits >> unused_bits;
}
