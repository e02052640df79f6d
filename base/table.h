/* A hash table from strings to indices. Start with `{0}`. */
#pragma once

#include "base/arena.h"

struct table {
    struct table_entry *entries;
    size_t count, capacity;
};

/* Returns -1 if the key is absent. */
int table_find(const struct table *table, const char *key);

/* Adds or replaces an entry. The key is not copied, so the key must live as long as the table. */
void table_set(struct arena *arena, struct table *table, const char *key, int value);

/* Makes a unique name from `stem`, adds the name to the table, and returns the name. A stem that is
 * taken gets a suffix such as ".1". The table maps each name to the last suffix used with that
 * name. */
const char *table_claim(struct arena *arena, struct table *names, const char *stem);
