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

/* If P·V only divides its dot by the rows' sums in this buffer, or multiplies it by their
 * reciprocals, replaces what it loads by 1 and returns the access. Otherwise returns -1. The caller
 * orders the nodes. */
int take_late_division(struct arena *arena, struct thunk *pv, int buffer, enum op op);
