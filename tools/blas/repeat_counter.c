/* Finds the hot shapes. Making a plan costs as much as hundreds of small GEMMs, and many programs
 * keep changing their sizes or scalars. So each thread counts its recent GEMMs in a direct-mapped
 * table, in which a new key evicts the old. */
#include "intercept.h"

#include <stdlib.h>
#include <string.h>

enum {
    SLOTS = 256,
    DEFAULT_REPEATS = 100,
};

struct counter {
    uint64_t hash;
    long count;
};

static _Thread_local struct counter recent[SLOTS];
static long repeats = DEFAULT_REPEATS;

__attribute__((constructor)) static void read_repeats(void) {
    const char *text = getenv("DOTRT_BLAS_REPEATS");
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : -1;

    if (number >= 0 && end != text && !*end)
        repeats = number;
}

static uint64_t hash_of(const struct product *product) {
    const dotrt_call *call = &product->call;
    int64_t factors[2];
    memcpy(factors, (double[]){product->alpha, product->beta}, sizeof factors);

    const int64_t words[] = {call->routine, call->flags, call->m,    call->n,    call->k,
                             call->c.type,  call->a.op,  call->b.op, call->a.ld, call->b.ld,
                             call->c.ld,    factors[0],  factors[1]};
    uint64_t hash = 0;

    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        hash = (hash ^ (uint64_t)words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

bool is_hot(const struct product *product) {
    uint64_t hash = hash_of(product);
    struct counter *known = &recent[hash % SLOTS];

    if (known->hash != hash)
        *known = (struct counter){hash};
    if (known->count >= repeats)
        return true;

    known->count++;
    return false;
}
