/* Bytes by name, and their form in a file: a first line that names the format and its version; for
 * each record a line with its key, a line with its size, its bytes and a line end; and last the
 * digest of all that, on a line. */
#pragma once

#include "base/table.h"
#include "base/text.h"

struct record {
    const char *key;   /* one line */
    const char *bytes; /* followed by a zero byte, and aligned for any type */
    size_t size;
};

/* Start with `{0}`. */
struct records {
    struct table keys;
    LIST(struct record) list;
};

/* NULL if there is none. It is valid until the next change. */
const struct record *records_find(const struct records *records, const char *key);

/* The same record's bytes, as a string. */
const char *records_string(const struct records *records, const char *key);

/* These add a copy, or replace what the key had. */
void records_put(struct arena *arena, struct records *records, const char *key, const void *bytes,
                 size_t size);
void records_put_string(struct arena *arena, struct records *records, const char *key,
                        const char *string);

void records_write(struct text *text, const char *format, const struct records *records);

/* False, with nothing added, unless the bytes are a whole file of this format. */
bool records_read(struct arena *arena, const char *bytes, size_t size, const char *format,
                  struct records *records);
