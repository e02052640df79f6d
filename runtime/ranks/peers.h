/* References for the other ranks, so that a check can work out what its collectives receive. */
#pragma once

#include "ir/data/arrays.h"
#include "ir/reference/reference.h"
#include "runtime/ranks/communicator.h"

/* Gives `own` its rank and, if the program is small, the others' references. Those compute all from
 * their parameters, so every rank has to call this. The arena needs a guard. */
dotrt_error *meet_peers(struct reference *own, const struct links *links, dotrt_device *device,
                        const dotrt_arrays *parameters);
