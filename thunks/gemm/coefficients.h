/* Helpers that coefficients.c shares with epilogues.c. */
#pragma once

#include "thunks/uses.h"

/* Returns false if this alpha or beta could make the contraction's accumulator overflow or
 * underflow. */
bool fits_accumulator(const struct thunk *dot, struct coefficient coefficient);

/* Libraries need the addend (C) in the result's type. If the contraction's addend was widened from
 * `type`, makes the contraction read the narrow original. Otherwise returns false. */
bool narrow_addend(const dotrt_plan *plan, const struct buffer_uses *uses, struct thunk *dot,
                   dotrt_type type);
