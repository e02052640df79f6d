#pragma once

#include "thunks/uses.h"

/* False if the product's accumulator would be in danger of overflow or underflow with it. */
bool fits_accumulator(const struct thunk *dot, struct coefficient coefficient);

/* Libraries take an addend of the result's type. If the product's was widened from that type, this
 * makes it read the narrow one. */
bool narrow_addend(const dotrt_plan *plan, const struct buffer_uses *uses, struct thunk *dot,
                   dotrt_type type);
