/* Runs an executable step by step, and keeps a copy of every value that reaches memory,
 * or the shared memory of a chain. */
#pragma once

#include "ir/data/arrays.h"
#include "runtime/executable/binding.h"

/* Start with `{arena}`, under an allocation guard, and release whether or not `observe`
 * succeeds. */
struct observation {
    struct arena *arena;
    const int *alignments; /* optional: of the buffer to give each port, parameters first */

    /* For each instruction of each of the plan's `values`, a host copy of the buffer that its value
     * location refers to. A body that never ran has none. */
    const void ***snapshots;
    void **results; /* laid out as their ports are */

    dotrt_device *device;
    struct bound bound;
    dotrt_plan *plan; /* the plan that runs, at the parameters' sizes */
    LIST(void *) allocations;
    LIST(struct prepared *) chains; /* each with a step for each member */
    const void **on_chip; /* by buffer, a host copy of what a chain keeps in shared memory */
};

/* The arrays belong to the executable's program, or to a specialization of that program. */
dotrt_error *observe(struct observation *observation, dotrt_executable *executable,
                     const dotrt_arrays *parameters);

/* Allocates device memory that the observation owns. */
dotrt_error *observation_allocate(struct observation *observation, size_t bytes,
                                  dotrt_buffer *buffer);

/* Runs in place of a step that is a chain, and fills in `on_chip`. */
dotrt_error *observe_chain(struct observation *observation, const struct addresses *current,
                           const struct thunk *chain);

/* Frees the device memory. The host copies belong to the arena. */
void observation_release(struct observation *observation);
