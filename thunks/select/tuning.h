/* Tuning results: for each decision that autotuning can improve, the choice that won, as text. A
 * key also names the machine, so the results of other machines are kept but never match.
 *
 * A device holds all the results that it knows. Each plan has a layer of its own on top of the
 * device's, which records the results that the plan has used. Threads may share either layer. */
#pragma once

#include <pthread.h>

#include "base/cache.h"
#include "base/references.h"

struct choice {
    char text[160];
};

/* The kinds are tuned in this order, because the choices of one kind determine which decisions of
 * the next kind exist. */
enum decision_kind {
    DECISION_PASSES,
    DECISION_SOLVER,
    DECISION_BRANCHES,
    DECISION_ALGORITHM,
    DECISION_KINDS,
};

/* One question for the tuner. The first candidate is the default, which applies without a
 * result. */
struct decision {
    enum decision_kind kind;
    const char *key;
    const char *source; /* the name of an instruction that the decision affects */
    double seconds;     /* the estimated time of all the steps that it affects */
    LIST(struct choice) candidates;
    int passed; /* further candidates, left out because they lost in an earlier run */
};

/* The tuner discovers the decisions of one kind by planning and preparing a program while a search
 * space is attached to the tuning. */
struct search_space {
    struct arena *arena;
    enum decision_kind kind;
    struct table keys;
    LIST(struct decision) decisions;
};

struct tuning {
    struct references references;
    struct tuning *below; /* the layer to ask next; optional */
    struct cache cache;
    char machine[256];
    struct search_space *search_space; /* only while the tuner is the only user */

    pthread_mutex_t lock;
    struct arena arena;
    struct records results;
};

/* Creates an empty layer of results for a machine, on top of `below` if that is not NULL. */
dotrt_error *tuning_create(const char *machine, struct tuning *below, struct tuning **tuning);
void tuning_release(struct tuning *tuning);

/* Returns false if there is no result, or if `tuning` is NULL. The arena is for scratch, and the
 * caller must have an allocation guard. */
bool tuning_recall(struct tuning *tuning, struct arena *arena, const char *key,
                   struct choice *choice);

/* Keeps a result, on disk too if the tuning has a cache. */
dotrt_error *tuning_store(struct tuning *tuning, const char *key, struct choice choice);

/* Imports the records whose keys are the prefix, followed by a machine and a key. */
dotrt_error *tuning_import(struct tuning *tuning, const struct records *records,
                           const char *prefix);

/* Exports this layer's own results in the form that tuning_import reads. */
dotrt_error *tuning_export(struct tuning *tuning, struct arena *arena, struct records *records,
                           const char *prefix);

/* Returns NULL unless a search space is collecting decisions of this kind. Otherwise it finds or
 * adds the decision with this key, adds to its `seconds`, and returns it so that the caller can
 * offer candidates. */
struct decision *tuning_add_decision(struct tuning *tuning, struct decision decision);

/* Adds a candidate, unless the decision has it already. */
void decision_offer(struct tuning *tuning, struct decision *decision, const char *format, ...)
    PRINTF_LIKE(3, 4);
