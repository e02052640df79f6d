/* Key-value records, and their file format. The first line names the format and its version. Each
 * record follows as a line with the key, a line with the size, the bytes and a newline. The last
 * line is the digest of everything before. */
#pragma once

#include "base/table.h"
#include "base/text.h"

struct record {
    const char *key;   /* has no newline */
    const char *bytes; /* followed by a zero byte, and aligned for any type */
    size_t size;
};

/* Start with `{0}`. */
struct records {
    struct table keys;
    LIST(struct record) list;
};

/* Returns NULL if the key is absent. The record is valid until the next change. */
const struct record *records_find(const struct records *records, const char *key);

/* Returns the record's bytes as a string, or NULL if the key is absent. */
const char *records_string(const struct records *records, const char *key);

/* These functions copy the key and the bytes, and replace any earlier record of that key. */
void records_put(struct arena *arena, struct records *records, const char *key, const void *bytes,
                 size_t size);
void records_put_string(struct arena *arena, struct records *records, const char *key,
                        const char *string);

void records_write(struct text *text, const char *format, const struct records *records);

/* Returns false, and adds nothing, unless the bytes are a complete file of this format. */
bool records_read(struct arena *arena, const char *bytes, size_t size, const char *format,
                  struct records *records);
