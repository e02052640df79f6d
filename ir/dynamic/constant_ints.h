/* Integers that can be worked out while a program is built: sizes, and the counters of loops. Both
 * functions give false for anything else. */
#pragma once

#include "ir/program.h"

/* An element of a scalar or a vector that follows from constants and get-dimension-size. */
bool known_size(const dotrt_program *program, int value, int64_t position, int64_t *size);

/* An integer or a pred that follows from constants alone, and so holds at every size. */
bool known_scalar(const dotrt_program *program, int value, int64_t *number);
