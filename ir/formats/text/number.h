/* One integer, pred or real number as text: exact, and the same in every locale. */
#pragma once

#include "base/text.h"
#include "ir/formats/text/scanner.h"

/* MLIR's hexadecimal numbers are bit patterns, and its integer types have no sign. */
enum number_style {
    NUMBER_PLAIN,
    NUMBER_MLIR,
};

/* The extent of the number that comes next; empty if there is none. */
struct span number_scan(struct scanner *scanner);

/* The bits of the type's nearest value. Fails for a number outside its range. */
dotrt_error *number_read(struct span token, dotrt_type type, enum number_style style,
                         uint64_t *bits);

/* Writes text that reads back as the same bits, a NaN's sign and payload included. */
void number_write(struct text *text, dotrt_type type, uint64_t bits);
