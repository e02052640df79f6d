#include "thunks/select/tuning.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"

dotrt_error *tuning_create(const char *machine, struct tuning *below, struct tuning **tuning) {
    *tuning = malloc(sizeof **tuning);
    if (!*tuning)
        return error_out_of_memory();

    **tuning = (struct tuning){.below = below, .lock = PTHREAD_MUTEX_INITIALIZER};
    snprintf((*tuning)->machine, sizeof(*tuning)->machine, "%s", machine);
    if (below)
        references_add(&below->references);
    return NULL;
}

void tuning_release(struct tuning *tuning) {
    if (!tuning || !references_drop(&tuning->references))
        return;

    tuning_release(tuning->below);
    arena_release(&tuning->arena);
    pthread_mutex_destroy(&tuning->lock);
    free(tuning);
}

static const char *whole_key(const struct tuning *tuning, struct arena *arena, const char *key) {
    return arena_printf(arena, "%s: %s", tuning->machine, key);
}

static dotrt_error *put_guarded(struct tuning *tuning, const char *key, const char *text) {
    GUARD_ALLOCATIONS();
    const char *known = records_string(&tuning->results, key);

    if (!known || strcmp(known, text) != 0)
        records_put_string(&tuning->arena, &tuning->results, key, text);
    return NULL;
}

static dotrt_error *put(struct tuning *tuning, const char *key, const char *text) {
    lock_acquire(&tuning->lock);
    dotrt_error *error = put_guarded(tuning, key, text);
    lock_release(&tuning->lock);
    return error;
}

static bool read_choice(const struct record *record, struct choice *choice) {
    bool fits = record && record->size < sizeof choice->text;
    if (fits)
        memcpy(choice->text, record->bytes, record->size + 1);
    return fits;
}

static bool recall(struct tuning *tuning, struct arena *arena, const char *key,
                   struct choice *choice) {
    lock_acquire(&tuning->lock);
    bool is_known = read_choice(records_find(&tuning->results, key), choice);
    lock_release(&tuning->lock);
    if (is_known)
        return true;

    if (!(tuning->below && recall(tuning->below, arena, key, choice)) &&
        !read_choice(cache_read(&tuning->cache, arena, key), choice))
        return false;

    if (put(tuning, key, choice->text))
        arena_exhausted();
    return true;
}

bool tuning_recall(struct tuning *tuning, struct arena *arena, const char *key,
                   struct choice *choice) {
    return tuning && recall(tuning, arena, whole_key(tuning, arena, key), choice);
}

static dotrt_error *store_guarded(struct tuning *tuning, struct arena *scratch, const char *key,
                                  const char *text) {
    GUARD_ALLOCATIONS();
    struct record record = {whole_key(tuning, scratch, key), text, strlen(text)};

    cache_write(&tuning->cache, scratch, record);
    return put(tuning, record.key, text);
}

dotrt_error *tuning_store(struct tuning *tuning, const char *key, struct choice choice) {
    struct arena scratch = {0};
    dotrt_error *error = store_guarded(tuning, &scratch, key, choice.text);
    arena_release(&scratch);
    return error;
}

dotrt_error *tuning_import(struct tuning *tuning, const struct records *records,
                           const char *prefix) {
    for (int i = 0; i < records->list.count; i++) {
        const struct record *record = &records->list.items[i];
        if (strncmp(record->key, prefix, strlen(prefix)) == 0)
            TRY(put(tuning, record->key + strlen(prefix), record->bytes));
    }
    return NULL;
}

static dotrt_error *export_guarded(const struct tuning *tuning, struct arena *arena,
                                   struct records *records, const char *prefix) {
    GUARD_ALLOCATIONS();

    for (int i = 0; i < tuning->results.list.count; i++) {
        const struct record *result = &tuning->results.list.items[i];
        records_put_string(arena, records, arena_printf(arena, "%s%s", prefix, result->key),
                           result->bytes);
    }
    return NULL;
}

dotrt_error *tuning_export(struct tuning *tuning, struct arena *arena, struct records *records,
                           const char *prefix) {
    lock_acquire(&tuning->lock);
    dotrt_error *error = export_guarded(tuning, arena, records, prefix);
    lock_release(&tuning->lock);

    return error;
}

struct decision *tuning_add_decision(struct tuning *tuning, struct decision decision) {
    struct search_space *search_space = tuning ? tuning->search_space : NULL;
    if (!search_space || search_space->kind != decision.kind)
        return NULL;

    int number = table_find(&search_space->keys, decision.key);
    if (number >= 0) {
        search_space->decisions.items[number].seconds += decision.seconds;
        return &search_space->decisions.items[number];
    }

    decision.key = arena_string(search_space->arena, decision.key, strlen(decision.key));
    decision.source = arena_string(search_space->arena, decision.source, strlen(decision.source));

    APPEND(search_space->arena, &search_space->decisions, decision);
    table_set(search_space->arena, &search_space->keys, decision.key,
              search_space->decisions.count - 1);
    return &search_space->decisions.items[search_space->decisions.count - 1];
}

void decision_offer(struct tuning *tuning, struct decision *decision, const char *format, ...) {
    struct choice choice;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(choice.text, sizeof choice.text, format, arguments);
    va_end(arguments);

    for (int i = 0; i < decision->candidates.count; i++) {
        if (strcmp(decision->candidates.items[i].text, choice.text) == 0)
            return;
    }
    APPEND(tuning->search_space->arena, &decision->candidates, choice);
}
