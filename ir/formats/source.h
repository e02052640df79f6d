/* A program's source text, before any reader sees it. */
#pragma once

#include "ir/formats/text/scanner.h"

/* Both functions return zero-terminated text, which the caller frees even after a failure. They
 * refuse input that is too large or is not text. If `saved_size` is given, they also accept a saved
 * plan, and set `*saved_size` to the plan's size. The path "-" is standard input. */
dotrt_error *source_load(const char *path, char **text, size_t *saved_size);
dotrt_error *source_copy(const char *bytes, size_t size, char **text, size_t *saved_size);

/* Returns the file's name for messages. */
const char *source_name(const char *path);

/* An iterator over the modules of a text, which lines of "// -----" divide, as in MLIR's
 * --split-input-file. Start with `{text, .line = 1}`. */
struct source_parts {
    char *rest; /* NULL after the last part */
    int line;
};

/* Points the scanner at the next part that holds more than comments, and writes a zero byte at that
 * part's end. Returns false if no such part remains. */
bool source_next_part(struct source_parts *parts, struct scanner *scanner);

enum source_format {
    SOURCE_JSON,
    SOURCE_HLO,
    SOURCE_MLIR,
    SOURCE_TEXT_PROTO,
};

/* Detects the format from the first word. HLO has no mandatory keyword, so any other text is taken
 * to be HLO. */
enum source_format source_format(struct scanner ahead);
