/* A store of generated machine code. Each prepared plan owns one, so that a process which keeps
 * meeting new shapes does not keep a kernel for each of them. */
#pragma once

#include "base/table.h"

typedef void jit_function(const void *a, const void *b, void *d, ...);

struct jit_mapping {
    void *start;
    size_t bytes;
};

/* Start with `{0}`. Adding code needs an allocation guard. */
struct jit {
    struct arena arena;
    struct table keys; /* maps a key to an index into `mappings` */
    LIST(struct jit_mapping) mappings;
    bool was_refused; /* the system does not let this process execute generated code */
};

/* Returns NULL if no code has been added under the key. */
jit_function *jit_find(const struct jit *jit, const char *key);

/* Copies the key and the code. Returns NULL if the system refuses executable pages. */
jit_function *jit_add(struct jit *jit, const char *key, const void *code, size_t bytes);

void jit_release(struct jit *jit);
