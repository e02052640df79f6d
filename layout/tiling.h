/* Treats a transposing copy as a matrix transpose: x covers the axes that are contiguous in the
 * output, and y the axes that are contiguous in the input. A tile of that matrix can then be both
 * read and written with coalesced accesses. */
#pragma once

#include "layout/nest.h"

/* Returns true if the read is strided along the axis on which the write is most contiguous. */
bool access_is_transposed(const struct nest *nest, const struct access *read,
                          const struct access *written);

/* Gives each axis the role ROLE_ROW, for x, or ROLE_OUTER, for y, and sorts the axes. */
void nest_tile(struct nest *nest, int read, int written);
