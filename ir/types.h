/* Element types, and the encoding of one element. */
#pragma once

#include "dotrt.h"

enum {
    FIRST_TYPE = DOTRT_S4,
    TYPE_END = DOTRT_F4E2M1FN + 1,
};

/* The kinds are in the order of type promotion. */
enum type_kind {
    KIND_PRED,
    KIND_UNSIGNED,
    KIND_SIGNED,
    KIND_FLOAT,
    KIND_COMPLEX,
};

/* How a floating-point format encodes its special values. */
enum float_style {
    FLOAT_IEEE,          /* infinities and NaNs at the top exponent */
    FLOAT_FINITE,        /* no infinity; all ones is NaN */
    FLOAT_UNSIGNED_ZERO, /* no infinity; negative zero is NaN */
    FLOAT_POWER_OF_TWO,  /* an exponent alone: no sign and no zero; all ones is NaN */
    FLOAT_SATURATING,    /* no infinity and no NaN */
};

struct type_info {
    const char *name;      /* in HLO and JSON */
    const char *mlir_name; /* in StableHLO */
    enum type_kind kind;
    int bits;

    /* The format of a floating-point type, or of each part of a complex type. */
    int exponent_bits, mantissa_bits, bias;
    enum float_style style;
};

extern const struct type_info type_table[TYPE_END];

/* Refuses a number that is not a dotrt_type, such as the value of a field left at zero. */
dotrt_error *type_verify(dotrt_type type);

/* Returns the type's number in the keys of `dotrt.tuning/1`, in which pred is 0. */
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

/* A 4-bit type counts as one byte. */
static inline int type_bytes(dotrt_type type) {
    return (type_bits(type) + 7) / 8;
}

/* Returns true for the integer types and pred, whose arithmetic never rounds. */
static inline bool type_is_exact(dotrt_type type) {
    return type_kind(type) < KIND_FLOAT;
}

static inline bool type_is_fp8(dotrt_type type) {
    return type_kind(type) == KIND_FLOAT && type_bits(type) == 8;
}

/* Returns false if no type has this HLO name. */
bool type_find(const char *name, size_t length, dotrt_type *type);

/* Returns the type of a complex type's real and imaginary parts. Any other type is returned
 * unchanged. */
dotrt_type type_of_parts(dotrt_type type);

/* Returns the compute type: f32 for the narrow floating-point types, and otherwise the type
 * itself. */
dotrt_type type_widened(dotrt_type type);

/* Returns the result type of a dot that declares no result type. */
dotrt_type type_promote(dotrt_type a, dotrt_type b);

/* Returns the size in bytes of `count` consecutive elements. */
int64_t type_array_bytes(dotrt_type type, int64_t count);

/* For a floating-point or complex type, these functions return the unit roundoff, the largest
 * finite value, and the smallest positive value. */
double type_roundoff(dotrt_type type);
double type_largest(dotrt_type type);
double type_smallest(dotrt_type type);

/* Convert between a double and the bits of a floating-point type. Encoding rounds to nearest, ties
 * to even. A value that is too large becomes an infinity, or NaN if the type has no infinity, or
 * the largest value if the type has neither. */
double float_decode(dotrt_type type, uint64_t bits);
uint64_t float_encode(dotrt_type type, double value);

/* Truncates the value to the width of an integer type, and sign- or zero-extends the result to 64
 * bits. */
uint64_t integer_wrap(dotrt_type type, uint64_t value);

/* One element of any type. Integers and pred use `integer`, extended to 64 bits. */
struct scalar {
    uint64_t integer;
    long double real, imag;
};

struct scalar element_load(dotrt_type type, const void *data, int64_t index);

/* The type must be floating-point or complex. */
bool element_is_finite(dotrt_type type, const void *data, int64_t index);

/* Rounds or wraps the value to the type. */
void element_store(dotrt_type type, void *data, int64_t index, struct scalar value);

/* Copies one element's bits. */
void element_copy(dotrt_type type, void *to, int64_t to_index, const void *from,
                  int64_t from_index);

/* StableHLO's convert. Floats round to nearest. A float that becomes an integer saturates, and NaN
 * gives 0. Integers wrap. A complex value loses its imaginary part. Any value but zero is a true
 * pred. */
struct scalar scalar_convert(struct scalar value, dotrt_type from, dotrt_type to);

/* For messages: `scalar_text(type, value).string`. */
struct scalar_text {
    char string[64];
};

struct scalar_text scalar_text(dotrt_type type, struct scalar value);
