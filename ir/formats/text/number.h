/* Converts one integer, pred or real number to and from text, exactly and independently of the
 * locale. */
#pragma once

#include "base/text.h"
#include "ir/formats/text/scanner.h"

/* MLIR's hexadecimal numbers are bit patterns, and its integer types have no sign. */
enum number_style {
    NUMBER_PLAIN,
    NUMBER_MLIR,
};

/* Returns the token of the number that comes next, or an empty span. */
struct span number_scan(struct scanner *scanner);

/* Parses a token to the bits of the type's nearest value. Fails for a number outside the type's
 * range. */
dotrt_error *number_read(struct span token, dotrt_type type, enum number_style style,
                         uint64_t *bits);

/* Writes text that reads back as the same bits, a NaN's sign and payload included. */
void number_write(struct text *text, dotrt_type type, uint64_t bits);
