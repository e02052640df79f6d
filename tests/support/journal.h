/* A device whose log and allocations are counted. */
#pragma once

#include <stdatomic.h>

#include "dotrt.h"

struct journal {
    dotrt_device *inner; /* provides the memory */
    dotrt_device *device;

    atomic_int compilations, plans, instantiations, updates, warnings;
    atomic_int allocations, frees;
    bool refuses; /* makes allocations fail */
};

/* Opens a second device like `inner`. `more` gives its options, apart from the log and the
 * allocator. */
void journal_open(struct journal *journal, dotrt_device *inner, dotrt_device_options more);

/* Expects that all memory has come back. */
void journal_close(struct journal *journal);
