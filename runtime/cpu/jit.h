/* Generated machine code. It belongs to one prepared plan, so that a process which meets ever new
 * shapes does not keep a kernel for each of them. */
#pragma once

#include "base/table.h"

typedef void jit_function(const void *a, const void *b, void *d, ...);

struct jit_mapping {
    void *start;
    size_t bytes;
};

/* Start with `{0}`. The arena needs a guard while code is added. */
struct jit {
    struct arena arena;
    struct table keys; /* an index into the mappings */
    LIST(struct jit_mapping) mappings;
    bool was_refused; /* the system does not let this process execute generated code */
};

/* NULL if no code has been added under the key. */
jit_function *jit_find(const struct jit *jit, const char *key);

/* Copies the key and the code. NULL if the system refuses. */
jit_function *jit_add(struct jit *jit, const char *key, const void *code, size_t bytes);

void jit_release(struct jit *jit);
