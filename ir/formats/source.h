/* A program's text, before any reader sees it. */
#pragma once

#include "ir/formats/text/scanner.h"

/* Both give text that ends with a zero byte, and that the caller frees even after a failure. They
 * refuse what is too large or is not text. With `saved_size` they take a saved plan too, and set
 * that to its size. The path "-" is standard input. */
dotrt_error *source_load(const char *path, char **text, size_t *saved_size);
dotrt_error *source_copy(const char *bytes, size_t size, char **text, size_t *saved_size);

/* What messages call the file. */
const char *source_name(const char *path);

/* The modules of a text, which lines of "// -----" divide. Start with `{text, .line = 1}`. */
struct source_parts {
    char *rest; /* NULL after the last one */
    int line;
};

/* Points the scanner at the next part that holds more than comments; false if there is none. It
 * ends the part with a zero byte, in place. */
bool source_next_part(struct source_parts *parts, struct scanner *scanner);

enum source_format {
    SOURCE_JSON,
    SOURCE_HLO,
    SOURCE_MLIR,
    SOURCE_TEXT_PROTO,
};

/* Told by the first word. HLO has no word of its own, so it is whatever the others are not. */
enum source_format source_format(struct scanner ahead);
