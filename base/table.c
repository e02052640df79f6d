/* A hash table with open addressing and linear probing. */
#include "base/table.h"

#include <string.h>

struct table_entry {
    const char *key;
    uint32_t hash;
    int value;
};

/* FNV-1a, with the high half folded into the low bits that pick a slot. */
static uint32_t hash_string(const char *key) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *key; key++)
        hash = (hash ^ (unsigned char)*key) * 0x100000001b3;
    return (uint32_t)(hash ^ (hash >> 32));
}

static struct table_entry *find_slot(const struct table *table, const char *key, uint32_t hash) {
    for (size_t slot = hash;; slot++) {
        struct table_entry *entry = &table->entries[slot & (table->capacity - 1)];
        if (!entry->key || (entry->hash == hash && strcmp(entry->key, key) == 0))
            return entry;
    }
}

static void grow(struct arena *arena, struct table *table) {
    struct table larger = {.count = table->count};
    larger.capacity = table->capacity ? 2 * table->capacity : 16;
    larger.entries = NEW_ARRAY(arena, struct table_entry, larger.capacity);

    for (size_t i = 0; i < table->capacity; i++) {
        const struct table_entry *entry = &table->entries[i];
        if (entry->key)
            *find_slot(&larger, entry->key, entry->hash) = *entry;
    }
    *table = larger;
}

int table_find(const struct table *table, const char *key) {
    if (table->count == 0)
        return -1;

    const struct table_entry *entry = find_slot(table, key, hash_string(key));
    return entry->key ? entry->value : -1;
}

void table_set(struct arena *arena, struct table *table, const char *key, int value) {
    if (2 * (table->count + 1) > table->capacity)
        grow(arena, table);

    uint32_t hash = hash_string(key);
    struct table_entry *entry = find_slot(table, key, hash);
    table->count += !entry->key;
    *entry = (struct table_entry){key, hash, value};
}

const char *table_claim(struct arena *arena, struct table *names, const char *stem) {
    const char *kept = arena_string(arena, stem, strlen(stem));
    const char *name = kept;
    int suffix = table_find(names, stem);

    if (suffix >= 0) {
        do
            name = arena_printf(arena, "%s.%d", stem, ++suffix);
        while (table_find(names, name) >= 0);
        table_set(arena, names, kept, suffix);
    }

    table_set(arena, names, name, 0);
    return name;
}
