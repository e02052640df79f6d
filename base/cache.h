/* A bounded cache on disk, which processes may share. An entry is a file that appears whole or not
 * at all. Nothing here fails: what cannot be read is missing, and what cannot be written is lost.
 */
#pragma once

#include "base/records.h"

enum {
    MAX_CACHE_PATH = 1024
};

struct cache {
    char directory[MAX_CACHE_PATH]; /* empty for no cache */
    size_t limit;                   /* in bytes */
};

/* NULL for a miss. The arena needs a guard. */
const struct record *cache_read(const struct cache *cache, struct arena *arena, const char *key);

void cache_write(const struct cache *cache, struct arena *scratch, struct record record);
