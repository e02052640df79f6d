/* Reference evaluators for the other ranks, so that dotrt_check can compute what this rank's
 * collectives should receive. */
#pragma once

#include "ir/data/arrays.h"
#include "ir/reference/reference.h"
#include "runtime/ranks/communicator.h"

/* Sets the rank of `own` and, if the program is small, gives `own` the other ranks' evaluators.
 * Those evaluators compute every value from the gathered parameters, so every rank must call this.
 * The caller must hold an allocation guard. */
dotrt_error *add_peer_references(struct reference *own, const struct links *links,
                                 dotrt_device *device, const dotrt_arrays *parameters);
