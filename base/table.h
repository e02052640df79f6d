/* A hash table from strings to indices. Start with `{0}`. */
#pragma once

#include "base/arena.h"

struct table {
    struct table_entry *entries;
    size_t count, capacity;
};

/* -1 if the key is absent. */
int table_find(const struct table *table, const char *key);

/* Adds or replaces. The key is not copied, so it must live as long as the table. */
void table_set(struct arena *arena, struct table *table, const char *key, int value);

/* Adds `stem` to a table of unique names, with a suffix such as ".1" if it is taken, and returns
 * the name. Each name's value is the last suffix that it gave. */
const char *table_claim(struct arena *arena, struct table *names, const char *stem);
