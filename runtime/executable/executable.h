/* An executable: a plan prepared for a device, with a variant for each recent set of sizes and
 * buffer alignments. */
#pragma once

#include "ir/dynamic/declare.h"
#include "runtime/executable/constants.h"
#include "runtime/ranks/communicator.h"

struct dotrt_executable {
    struct references references;
    dotrt_plan *plan;
    dotrt_device *device;
    struct custom_targets targets;
    struct links links;
    struct kernel_cache *kernel_cache;
    struct constants constants;
    size_t workspace_bytes;
    size_t arena_bytes; /* the part of `workspace_bytes` that is meant for a variant's arena */

    struct variant *usual; /* for the bounds of the named dimensions, and aligned buffers */

    pthread_mutex_t lock; /* guards the cache of other variants, below */
    struct variant **variants;
    size_t variant_count, variant_limit;
    uint64_t uses;
};
