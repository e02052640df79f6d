/* Def-use information about buffers, for the passes that rewrite the root sequence. */
#pragma once

#include "thunks/planner.h"

/* The thunks that touch one buffer, by position in the root sequence. */
struct buffer_uses {
    LIST(int) readers; /* ascending, with one entry for each access that reads */
    int first_writer, writer_count;
    bool has_ordered_writers; /* one writer may overwrite what another wrote */
};

/* Returns an array by buffer number, which lives until the end of the pass. */
struct buffer_uses *find_buffer_uses(const struct planner *planner);

/* Returns the position of the only thunk that writes what an access reads, or -1. */
int sole_writer(const struct buffer_uses *uses, const struct access *read);

/* The same, but only if this access is the buffer's one reader and reads all of it, so that fusing
 * the two thunks removes the buffer. */
int private_writer(const dotrt_plan *plan, const struct buffer_uses *uses,
                   const struct thunk *thunk, int access);

/* Closes the gaps that removed thunks left in the root sequence. */
void compact_root(dotrt_plan *plan);
