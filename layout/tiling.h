/* A transposition as a matrix: x walks the axes that are contiguous in what is written, and y those
 * that are contiguous in what is read. A tile of that matrix is then compact on both sides. */
#pragma once

#include "layout/nest.h"

/* True if the read would jump through memory while the write moves along it. */
bool access_is_transposed(const struct nest *nest, const struct access *read,
                          const struct access *written);

/* Gives each axis the role ROLE_ROW, for x, or ROLE_OUTER, for y, and orders them. */
void nest_tile(struct nest *nest, int read, int written);
