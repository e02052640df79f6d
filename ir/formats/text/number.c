/* Reads and prints numbers of every element type, with correct rounding. */
#define _GNU_SOURCE
#include "ir/formats/text/number.h"

#include <errno.h>
#include <fenv.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct span number_scan(struct scanner *scanner) {
    scan_peek(scanner);

    const char *start = scanner->next;
    const char *end = start;
    while (is_digit(*end) || is_letter(*end) || *end == '.' || *end == '-' || *end == '+')
        end++;

    if (end - start >= 3 && memcmp(end - 3, "nan", 3) == 0 && *end == '(') {
        do
            end++;
        while (is_digit(*end) || is_letter(*end));
        end += *end == ')';
    }

    scanner->next = end;
    return (struct span){start, (int)(end - start)};
}

static bool drop_prefix(struct span *span, const char *prefix) {
    int length = (int)strlen(prefix);
    if (span->length < length || memcmp(span->start, prefix, length) != 0)
        return false;

    *span = (struct span){span->start + length, span->length - length};
    return true;
}

/* Returns true if the sign was a minus. */
static bool drop_sign(struct span *span) {
    return !drop_prefix(span, "+") && drop_prefix(span, "-");
}

static dotrt_error *malformed(struct span token, dotrt_type type) {
    return INVALID("'%.*s' is not a value of type %s", span_shown(token), token.start,
                   type_name(type));
}

static dotrt_error *out_of_range(struct span token, dotrt_type type) {
    return INVALID("%.*s is outside the range of %s", span_shown(token), token.start,
                   type_name(type));
}

/* libc's parsers also take spaces, signs and prefixes, so their input is checked first. */
static bool consists_of(struct span span, const char *characters) {
    return span.length > 0 && strspn(span.start, characters) == (size_t)span.length;
}

/* Reads the digits of a token as a number of at most `largest`. */
static dotrt_error *read_digits(struct span token, dotrt_type type, struct span digits, int base,
                                uint64_t largest, uint64_t *value) {
    if (!consists_of(digits, base == 16 ? "0123456789abcdefABCDEF" : "0123456789"))
        return malformed(token, type);

    errno = 0;
    *value = strtoull(digits.start, NULL, base);
    return errno == 0 && *value <= largest ? NULL : out_of_range(token, type);
}

static uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static uint64_t largest_magnitude(dotrt_type type, bool negative, enum number_style style) {
    int bits = type == DOTRT_PRED ? 1 : type_bits(type);
    bool is_signed = type_kind(type) == KIND_SIGNED;

    if (negative)
        return is_signed ? UINT64_C(1) << (bits - 1) : 0;
    return low_bits(is_signed && style == NUMBER_PLAIN ? bits - 1 : bits);
}

static dotrt_error *read_exact(struct span token, dotrt_type type, enum number_style style,
                               uint64_t *bits) {
    if (type == DOTRT_PRED && (span_is(token, "true") || span_is(token, "false"))) {
        *bits = span_is(token, "true");
        return NULL;
    }

    struct span digits = token;
    bool negative = drop_sign(&digits);
    int base = drop_prefix(&digits, "0x") ? 16 : 10;
    uint64_t magnitude = 0;

    TRY(read_digits(token, type, digits, base, largest_magnitude(type, negative, style),
                    &magnitude));

    *bits = (negative ? -magnitude : magnitude) & low_bits(type_bits(type));
    return NULL;
}

/* The caller's locale may have another decimal point. libc's C locale is a static object, which
 * newlocale neither allocates nor fails to give. */
static locale_t c_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static double strtod_towards(const char *decimal, int direction) {
    int mode = fegetround();
    fesetround(direction);
    double value = strtod_l(decimal, NULL, c_locale());
    fesetround(mode);
    return value;
}

/* Avoids double rounding. Where the nearest double could be a tie in the narrower type, rounding to
 * odd keeps the decimal's side of the tie. */
static double read_for_rounding(const char *decimal, char **end, dotrt_type type) {
    double nearest = strtod_l(decimal, end, c_locale());
    if (type == DOTRT_F64 || float_encode(type, nextafter(nearest, 0)) ==
                                 float_encode(type, nextafter(nearest, INFINITY)))
        return nearest;

    double below = strtod_towards(decimal, FE_DOWNWARD);
    return float_encode(DOTRT_F64, below) % 2 == 1 ? below : strtod_towards(decimal, FE_UPWARD);
}

static uint64_t payload_mask(dotrt_type type) {
    return type_table[type].style == FLOAT_IEEE ? low_bits(type_table[type].mantissa_bits) : 0;
}

/* Reads the rest of HLO's "nan" or "nan(0x1234)", after the word "nan". */
static bool read_nan(struct span rest, dotrt_type type, bool negative, uint64_t *bits) {
    *bits = float_encode(type, copysign(NAN, negative ? -1 : 1));
    if (rest.length == 0)
        return isnan(float_decode(type, *bits));
    if (!drop_prefix(&rest, "(0x") || rest.length == 0 || rest.start[--rest.length] != ')')
        return false;

    uint64_t payload = 0;
    dotrt_error *error = read_digits(rest, type, rest, 16, payload_mask(type), &payload);
    dotrt_error_free(error);
    if (error || payload == 0)
        return false;

    *bits = (*bits & ~payload_mask(type)) | payload;
    return true;
}

static dotrt_error *read_real(struct span token, dotrt_type type, enum number_style style,
                              uint64_t *bits) {
    struct span rest = token;
    if (style == NUMBER_MLIR && drop_prefix(&rest, "0x"))
        return read_digits(token, type, rest, 16, low_bits(type_bits(type)), bits);

    bool negative = drop_sign(&rest);
    if (drop_prefix(&rest, "nan"))
        return read_nan(rest, type, negative, bits) ? NULL : malformed(token, type);

    bool infinite = span_is(rest, "inf");
    if (!infinite && (!consists_of(rest, "0123456789.eE+-") || strchr("+-", *rest.start)))
        return malformed(token, type);

    char *end;
    double magnitude = read_for_rounding(rest.start, &end, type);
    if (end != rest.start + rest.length)
        return malformed(token, type);
    *bits = float_encode(type, negative ? -magnitude : magnitude);

    if (type_table[type].style == FLOAT_SATURATING && magnitude > type_largest(type))
        return out_of_range(token, type);

    double stored = float_decode(type, *bits);
    return (infinite ? isinf(stored) : isfinite(stored)) ? NULL : out_of_range(token, type);
}

dotrt_error *number_read(struct span token, dotrt_type type, enum number_style style,
                         uint64_t *bits) {
    return type_is_exact(type) ? read_exact(token, type, style, bits)
                               : read_real(token, type, style, bits);
}

struct decimal {
    char string[48];
};

static struct decimal format_decimal(double value, int digits) {
    struct decimal decimal;
    locale_t callers = uselocale(c_locale());

    snprintf(decimal.string, sizeof decimal.string, "%.*g", digits, value);
    uselocale(callers);
    return decimal;
}

static bool reads_back(const char *string, dotrt_type type, uint64_t bits) {
    uint64_t read = ~bits;
    dotrt_error_free(read_real(span_of(string), type, NUMBER_PLAIN, &read));
    return read == bits;
}

static void write_nan(struct text *text, dotrt_type type, uint64_t bits) {
    uint64_t payload = bits & payload_mask(type);

    text_add(text, signbit(float_decode(type, bits)) ? "-nan" : "nan");
    if (payload != (float_encode(type, NAN) & payload_mask(type)))
        text_printf(text, "(0x%" PRIx64 ")", payload);
}

static void write_real(struct text *text, dotrt_type type, uint64_t bits) {
    double value = float_decode(type, bits);

    if (isnan(value)) {
        write_nan(text, type, bits);
    } else if (isinf(value)) {
        text_add(text, value < 0 ? "-inf" : "inf");
    } else if (value == 0) {
        /* Other readers take "-0" for an integer, which has no sign. */
        text_add(text, signbit(value) ? "-0.0" : "0");
    } else {
        struct decimal decimal = format_decimal(value, type == DOTRT_F64 ? 15 : 6);
        if (!reads_back(decimal.string, type, bits))
            decimal = format_decimal(value, type == DOTRT_F64 ? 17 : 9);
        text_add(text, decimal.string);
    }
}

void number_write(struct text *text, dotrt_type type, uint64_t bits) {
    if (type == DOTRT_PRED)
        text_add(text, bits ? "true" : "false");
    else if (type_kind(type) == KIND_SIGNED)
        text_printf(text, "%" PRId64, (int64_t)integer_wrap(type, bits));
    else if (type_kind(type) == KIND_UNSIGNED)
        text_printf(text, "%" PRIu64, integer_wrap(type, bits));
    else
        write_real(text, type, bits);
}
