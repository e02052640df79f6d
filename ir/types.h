/* Element types, and the bits of one element. */
#pragma once

#include "dotrt.h"

enum {
    FIRST_TYPE = DOTRT_S4,
    TYPE_END = DOTRT_PRED + 1,
};

/* In the order that mixed operands are promoted. */
enum type_kind {
    KIND_PRED,
    KIND_UNSIGNED,
    KIND_SIGNED,
    KIND_FLOAT,
    KIND_COMPLEX,
};

/* What a floating format does with its special bit patterns. */
enum float_style {
    FLOAT_IEEE,          /* infinities and NaNs at the top exponent */
    FLOAT_FINITE,        /* no infinity; all ones is NaN */
    FLOAT_UNSIGNED_ZERO, /* no infinity; negative zero is NaN */
    FLOAT_POWER_OF_TWO,  /* an exponent alone: no sign and no zero; all ones is NaN */
};

struct type_info {
    const char *name;      /* in HLO and JSON */
    const char *mlir_name; /* in StableHLO */
    enum type_kind kind;
    int bits;

    /* Of a floating type, or of each part of a complex one. */
    int exponent_bits, mantissa_bits, bias;
    enum float_style style;
};

extern const struct type_info type_table[TYPE_END];

/* Refuses a number that is no dotrt_type, as that of a field left at zero is. */
dotrt_error *type_verify(dotrt_type type);

/* The type's number in the keys of `dotrt.tuning/1`, in which pred is 0. */
static inline int type_key(dotrt_type type) {
    return type == DOTRT_PRED ? 0 : (int)type;
}

static inline const char *type_name(dotrt_type type) {
    return type_table[type].name;
}

static inline enum type_kind type_kind(dotrt_type type) {
    return type_table[type].kind;
}

static inline int type_bits(dotrt_type type) {
    return type_table[type].bits;
}

/* Rounded up, for the 4-bit types. */
static inline int type_bytes(dotrt_type type) {
    return (type_bits(type) + 7) / 8;
}

/* Integers and pred. */
static inline bool type_is_exact(dotrt_type type) {
    return type_kind(type) < KIND_FLOAT;
}

static inline bool type_is_fp8(dotrt_type type) {
    return type_kind(type) == KIND_FLOAT && type_bits(type) == 8;
}

/* False if no type has this HLO name. */
bool type_find(const char *name, size_t length, dotrt_type *type);

/* The type of a complex type's parts; any other type itself. */
dotrt_type type_of_parts(dotrt_type type);

/* The type that arithmetic is done in: f32 for the narrow floating types, otherwise the type. */
dotrt_type type_widened(dotrt_type type);

/* The result type of a dot that names none. */
dotrt_type type_promote(dotrt_type a, dotrt_type b);

/* The bytes of `count` consecutive elements. */
int64_t type_array_bytes(dotrt_type type, int64_t count);

/* Of a floating or complex type: the relative error of one rounding, the largest finite value, and
 * the smallest positive one. */
double type_roundoff(dotrt_type type);
double type_largest(dotrt_type type);
double type_smallest(dotrt_type type);

/* The bits of a floating type. Encoding rounds to nearest, ties to even; a value that is too large
 * becomes an infinity, or NaN where the type has none. */
double float_decode(dotrt_type type, uint64_t bits);
uint64_t float_encode(dotrt_type type, double value);

/* Keeps the low bits of an integer type, and extends them to 64 by its sign. */
uint64_t integer_wrap(dotrt_type type, uint64_t value);

/* One element of any type. Integers and pred use `integer`, extended to 64 bits. */
struct scalar {
    uint64_t integer;
    long double real, imag;
};

struct scalar element_load(dotrt_type type, const void *data, int64_t index);

/* Of a floating or complex type. */
bool element_is_finite(dotrt_type type, const void *data, int64_t index);

/* Rounds or wraps the value to the type. */
void element_store(dotrt_type type, void *data, int64_t index, struct scalar value);

/* Copies one element's bits. */
void element_copy(dotrt_type type, void *to, int64_t to_index, const void *from,
                  int64_t from_index);

/* StableHLO's convert: floats round to nearest, and saturate on the way to integers, NaN giving 0;
 * integers wrap; a complex value loses its imaginary part; anything but zero is a true pred. */
struct scalar scalar_convert(struct scalar value, dotrt_type from, dotrt_type to);

/* For messages: `scalar_text(type, value).string`. */
struct scalar_text {
    char string[64];
};

struct scalar_text scalar_text(dotrt_type type, struct scalar value);
