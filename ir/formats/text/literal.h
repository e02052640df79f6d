/* The elements of a constant, as each format spells them. */
#pragma once

#include "base/text.h"
#include "ir/formats/text/scanner.h"

enum literal_style {
    LITERAL_HLO,  /* {{1, 2}, {3, 4}}; (re, im) */
    LITERAL_MLIR, /* [[1, 2], [3, 4]]; (re, im); a string of bytes in hexadecimal */
    LITERAL_JSON, /* [[1, 2], [3, 4]]; [re, im]; a string for a number that JSON lacks */
};

/* Sets `literal` and `splat` from nested lists, or from the one element of a splat. */
dotrt_error *literal_read(struct scanner *scanner, enum literal_style style,
                          const dotrt_shape *shape, struct attributes *attributes);

/* Like literal_read, for the hexadecimal string of one of MLIR's resources. */
dotrt_error *literal_read_blob(struct scanner *scanner, const dotrt_shape *shape,
                               struct attributes *attributes);

/* Returns true if one element describes the whole constant: a splat, a scalar, or an empty
 * array. */
bool literal_is_single(const dotrt_shape *shape, const struct attributes *attributes);

/* Writes one element if literal_is_single, and otherwise nested lists. */
void literal_write(struct text *text, enum literal_style style, const dotrt_shape *shape,
                   const struct attributes *attributes);
