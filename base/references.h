/* Reference counts, which let the caller release handles in any order. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* A zeroed count means one owner. */
struct references {
    atomic_int others;
};

static inline void references_add(struct references *references) {
    atomic_fetch_add_explicit(&references->others, 1, memory_order_relaxed);
}

/* Returns true if the last reference was dropped. */
static inline bool references_drop(struct references *references) {
    return atomic_fetch_sub_explicit(&references->others, 1, memory_order_acq_rel) == 0;
}
