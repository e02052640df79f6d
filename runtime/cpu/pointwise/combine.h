/* Blocks of running totals, for scatters and scans. The totals have the type of a reduction's
 * partial results. */
#pragma once

#include "runtime/cpu/pointwise/block.h"

struct totals {
    const struct thunk *step;
    const struct addresses *addresses;
    struct block *spare;
};

dotrt_type totals_type(const struct thunk *step);

/* Like block_load and block_store, for a block that holds totals_type. */
void totals_load(const struct totals *totals, struct block *block, int access, struct span span,
                 int64_t shift);
void totals_store(const struct totals *totals, const struct block *block, int access,
                  struct span span, int64_t shift);

/* Combines `terms` into `block`. */
void totals_combine(const struct totals *totals, struct block *block, const struct block *terms,
                    int count);
