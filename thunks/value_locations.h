#pragma once

#include "thunks/planner.h"

/* Fills in the `values` of a finished plan. `values` maps each instruction of `program` to its
 * value in the program that was lowered, or to -1. */
void record_value_locations(const struct planner *planner, dotrt_program *program,
                            const int *values);
