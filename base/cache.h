/* A bounded LRU cache on disk, which processes may share. Each entry is a file that is written
 * atomically. No function here fails: an unreadable entry is a miss, and a failed write is
 * dropped. */
#pragma once

#include "base/records.h"

enum {
    MAX_CACHE_PATH = 1024
};

struct cache {
    char directory[MAX_CACHE_PATH]; /* empty if the cache is disabled */
    size_t limit;                   /* in bytes */
};

/* Returns NULL for a miss. The caller needs an allocation guard. */
const struct record *cache_read(const struct cache *cache, struct arena *arena, const char *key);

void cache_write(const struct cache *cache, struct arena *scratch, struct record record);
