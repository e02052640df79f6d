/* Interval arithmetic on an expression's nodes, which finds the values that are small integers,
 * such as weights that are unpacked from words by shifts and masks. */
#pragma once

#include "thunks/expression.h"

/* Both ends are infinite for a float that need not be an integer. */
struct integer_range {
    double low, high;
};

static inline bool range_is_within(struct integer_range range, double low, double high) {
    return range.low >= low && range.high <= high;
}

/* True if the type has every integer of the range. */
bool type_holds_range(dotrt_type type, struct integer_range range);

/* The range of a - b, if that neither wraps nor rounds. */
static inline struct integer_range range_subtract(struct integer_range a, struct integer_range b) {
    return (struct integer_range){a.low - b.high, a.high - b.low};
}

/* Gives the range of each node up to `last`. The nodes must be in order. */
void find_integer_ranges(const struct expression *expression, int last,
                         struct integer_range ranges[MAX_NODES]);
