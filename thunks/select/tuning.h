/* Tuning results: for each decision that timing can improve, the choice that was made, as text. A
 * key names the machine too, so the results of other machines lie there unused.
 *
 * A device has the results that it knows. Each plan has its own on top of those, which remembers
 * what the plan has used. Threads may share either. */
#pragma once

#include <pthread.h>

#include "base/cache.h"
#include "base/references.h"

struct choice {
    char text[160];
};

/* In the order in which they are tuned: each kind changes which decisions of the next there are. */
enum decision_kind {
    DECISION_PASSES,
    DECISION_SOLVER,
    DECISION_BRANCHES,
    DECISION_ALGORITHM,
    DECISION_KINDS,
};

/* The first candidate is what happens without a result. */
struct decision {
    enum decision_kind kind;
    const char *key;
    const char *source; /* an instruction that it concerns */
    double seconds;     /* the estimate for all that it concerns */
    LIST(struct choice) candidates;
    int passed; /* how many more an earlier contest has seen lose */
};

/* The tuner learns what there is to decide by planning and preparing with one of these. */
struct search_space {
    struct arena *arena;
    enum decision_kind kind;
    struct table keys;
    LIST(struct decision) decisions;
};

struct tuning {
    struct references references;
    struct tuning *below; /* optional */
    struct cache cache;
    char machine[256];
    struct search_space *search_space; /* only while the tuner has it to itself */

    pthread_mutex_t lock;
    struct arena arena;
    struct records results;
};

/* Empty results for a machine, or on top of others. */
dotrt_error *tuning_create(const char *machine, struct tuning *below, struct tuning **tuning);
void tuning_release(struct tuning *tuning);

/* False if there is no result, or no tuning at all. The arena is for scratch, and has a guard. */
bool tuning_recall(struct tuning *tuning, struct arena *arena, const char *key,
                   struct choice *choice);

/* Keeps a result, on disk too if the tuning has a cache. */
dotrt_error *tuning_store(struct tuning *tuning, const char *key, struct choice choice);

/* Takes the records whose keys have the prefix, which is followed by a machine and a key. */
dotrt_error *tuning_import(struct tuning *tuning, const struct records *records,
                           const char *prefix);

/* The reverse, for the results that it holds itself. */
dotrt_error *tuning_export(struct tuning *tuning, struct arena *arena, struct records *records,
                           const char *prefix);

/* NULL unless decisions of this kind are being surveyed. Otherwise it adds to the time at stake in
 * the one with this key, and returns that for its candidates. */
struct decision *tuning_add_decision(struct tuning *tuning, struct decision decision);

/* Adds a candidate, unless the decision has it already. */
void decision_offer(struct tuning *tuning, struct decision *decision, const char *format, ...)
    PRINTF_LIKE(3, 4);
