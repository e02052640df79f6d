/* Loads, stores and converts single elements of any type, for literals, files and the reference
 * evaluator. */
#include "ir/types.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "dotrt needs a little-endian host"
#endif

static uint64_t load_bits(int width, const void *data, int64_t index) {
    const unsigned char *bytes = data;
    uint64_t bits = 0;

    switch (width) {
    case 4:
        return (bytes[index / 2] >> (index % 2 * 4)) & 15;
    case 8:
        return bytes[index];
    case 16:
        memcpy(&bits, bytes + 2 * index, 2);
        return bits;
    case 32:
        memcpy(&bits, bytes + 4 * index, 4);
        return bits;
    default:
        memcpy(&bits, bytes + 8 * index, 8);
        return bits;
    }
}

static void store_bits(int width, void *data, int64_t index, uint64_t bits) {
    unsigned char *bytes = data;

    if (width == 4) {
        int shift = (int)(index % 2 * 4);
        bytes[index / 2] = (bytes[index / 2] & ~(15 << shift)) | ((bits & 15) << shift);
    } else {
        memcpy(bytes + index * (width / 8), &bits, (size_t)width / 8);
    }
}

/* Rounds to odd on the way through double, which avoids double rounding. */
static uint64_t encode_wide(dotrt_type type, long double value) {
    double nearest = (double)value;
    bool inexact = isfinite(nearest) && nearest != value;

    if (type != DOTRT_F64 && inexact && float_encode(DOTRT_F64, nearest) % 2 == 0)
        nearest = nextafter(nearest, value > nearest ? INFINITY : -INFINITY);
    return float_encode(type, nearest);
}

struct scalar element_load(dotrt_type type, const void *data, int64_t index) {
    dotrt_type part = type_of_parts(type);
    int width = type_bits(part);

    if (type_is_exact(type))
        return (struct scalar){.integer = integer_wrap(type, load_bits(width, data, index))};
    if (type == part)
        return (struct scalar){.real = float_decode(type, load_bits(width, data, index))};

    return (struct scalar){.real = float_decode(part, load_bits(width, data, 2 * index)),
                           .imag = float_decode(part, load_bits(width, data, 2 * index + 1))};
}

bool element_is_finite(dotrt_type type, const void *data, int64_t index) {
    dotrt_type part = type_of_parts(type);
    if (type != part)
        return element_is_finite(part, data, 2 * index) &&
               element_is_finite(part, data, 2 * index + 1);
    return isfinite(float_decode(type, load_bits(type_bits(type), data, index)));
}

void element_store(dotrt_type type, void *data, int64_t index, struct scalar value) {
    dotrt_type part = type_of_parts(type);
    int width = type_bits(part);

    if (type_is_exact(type)) {
        store_bits(width, data, index, integer_wrap(type, value.integer));
    } else if (type == part) {
        store_bits(width, data, index, encode_wide(type, value.real));
    } else {
        store_bits(width, data, 2 * index, encode_wide(part, value.real));
        store_bits(width, data, 2 * index + 1, encode_wide(part, value.imag));
    }
}

void element_copy(dotrt_type type, void *to, int64_t to_index, const void *from,
                  int64_t from_index) {
    int bytes = type_bytes(type);

    if (type_bits(type) == 4)
        store_bits(4, to, to_index, load_bits(4, from, from_index));
    else
        memcpy((char *)to + to_index * bytes, (const char *)from + from_index * bytes, bytes);
}

static uint64_t saturate(long double value, dotrt_type type) {
    bool is_signed = type_kind(type) == KIND_SIGNED;
    long double limit = ldexpl(1, type_bits(type) - is_signed);
    if (isnan(value))
        return 0;

    long double clamped = fminl(fmaxl(truncl(value), is_signed ? -limit : 0), limit - 1);
    return is_signed ? (uint64_t)(int64_t)clamped : (uint64_t)clamped;
}

struct scalar scalar_convert(struct scalar value, dotrt_type from, dotrt_type to) {
    if (type_is_exact(from) && type_is_exact(to))
        return (struct scalar){.integer = integer_wrap(to, value.integer)};
    if (to == DOTRT_PRED)
        return (struct scalar){.integer = value.real != 0};
    if (type_is_exact(to))
        return (struct scalar){.integer = saturate(value.real, to)};

    if (type_kind(from) == KIND_SIGNED)
        value = (struct scalar){.real = (long double)(int64_t)value.integer};
    else if (type_is_exact(from))
        value = (struct scalar){.real = (long double)value.integer};

    unsigned char rounded[16];
    element_store(to, rounded, 0, value);
    return element_load(to, rounded, 0);
}

struct scalar_text scalar_text(dotrt_type type, struct scalar value) {
    struct scalar_text text;
    int digits = type_of_parts(type) == DOTRT_F64 ? 17 : 9;

    if (type_kind(type) == KIND_COMPLEX)
        snprintf(text.string, sizeof text.string, "(%.*Lg, %.*Lg)", digits, value.real, digits,
                 value.imag);
    else if (type_kind(type) == KIND_FLOAT)
        snprintf(text.string, sizeof text.string, "%.*Lg", digits, value.real);
    else if (type_kind(type) == KIND_SIGNED)
        snprintf(text.string, sizeof text.string, "%" PRId64, (int64_t)value.integer);
    else
        snprintf(text.string, sizeof text.string, "%" PRIu64, value.integer);
    return text;
}
