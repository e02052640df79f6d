#pragma once

#include "thunks/planner.h"

/* Who touches each buffer, by position in the root sequence. */
struct buffer_uses {
    LIST(int) readers; /* rising; once for each access that reads */
    int first_writer, writer_count;
};

struct buffer_uses *find_buffer_uses(const struct planner *planner);

/* Returns the position of the only thunk that writes what an access reads, or -1. */
int sole_writer(const struct buffer_uses *uses, const struct access *read);

/* The same, but only if this access is the buffer's one reader and reads all of it, so that fusing
 * the two thunks removes the buffer. */
int private_writer(const dotrt_plan *plan, const struct buffer_uses *uses,
                   const struct thunk *thunk, int access);

/* Closes the gaps that removed thunks left in the root sequence. */
void compact_root(dotrt_plan *plan);
