/* Recognises a softmax in an expression, as the frameworks write it, for the pass `attention`. */
#pragma once

#include "thunks/thunk.h"

/* What a softmax's expression stores, by buffer. */
struct softmax_stores {
    int weights;
    int sum, reciprocal; /* of each row's sum; -1 if there is no such store */
};

/* Returns false unless a finished expression stores exp(x - max(x)), perhaps divided by its sum,
 * and nothing else but row statistics. Otherwise makes every store take the logits x, and tags
 * those of the statistics as `struct softmax` says. A reciprocal has the tag OP_DIVIDE. */
bool cut_softmax(struct arena *arena, struct thunk *expression, struct softmax *softmax,
                 struct softmax_stores *stores);

/* If P·V only divides its dot by the rows' sums, or multiplies it by their reciprocals, replaces
 * that operand by 1 and returns the access of the statistic. Otherwise returns -1. `least_sum` gets
 * the floor that P·V gave the sums, if any. The caller orders the nodes. */
int take_late_division(struct arena *arena, struct thunk *pv, const struct softmax_stores *stores,
                       float *least_sum);
