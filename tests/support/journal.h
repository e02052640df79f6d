/* A device whose log and allocations are counted. */
#pragma once

#include <stdatomic.h>

#include "dotrt.h"

struct journal {
    dotrt_device *inner; /* it has the memory */
    dotrt_device *device;

    atomic_int compilations, plans, instantiations, updates, warnings;
    atomic_int allocations, frees;
    bool refuses; /* to allocate */
};

/* Opens a second device like `inner`, with the options that `more` has beside log and allocator. */
void journal_open(struct journal *journal, dotrt_device *inner, dotrt_device_options more);

/* Expects that all memory has come back. */
void journal_close(struct journal *journal);
