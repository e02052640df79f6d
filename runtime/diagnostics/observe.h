/* Runs an executable step by step, and keeps a copy of every value that reaches memory. */
#pragma once

#include "ir/data/arrays.h"
#include "runtime/executable/executable.h"

/* Start with `{arena}`, which must be guarded, and release after any outcome. */
struct observation {
    struct arena *arena;
    const void *
        *snapshots; /* for each instruction, the buffer that its sighting's view refers to */
    void **results; /* laid out as their ports are */

    dotrt_device *device;
    struct bound bound; /* its variant has the plan that ran */
    LIST(void *) allocations;
};

/* The arrays are those of the executable's program, or of one that specializes it. */
dotrt_error *observe(struct observation *observation, dotrt_executable *executable,
                     const dotrt_arrays *parameters);

/* Frees what is on the device. The copies belong to the arena. */
void observation_release(struct observation *observation);
