/* What the two passes share that make attentions. The members of one are products: one or two that
 * give scores, with the keys as their n, and the mixing, which sums along those. Each passes its
 * result to the next on chip. */
#pragma once

#include "thunks/fusion/kernels.h"

/* An access of a nest, and the role that the keys have there. */
struct keyed_access {
    const struct nest *nest;
    int access;
    enum role keys;
};

/* Turns a product so that it stores a buffer along n as `reader` reads it along the keys. Returns
 * that store's access, or -1 if no turn will do. */
int orient_scores(struct arena *arena, struct thunk *scores, struct keyed_access reader);

/* Makes the buffer its left operand, and returns that access; -1 if it is no plain operand, or is
 * needed for more. */
int orient_pv(struct arena *arena, struct thunk *pv, int buffer);

/* Moves what one member stores and the next reads on chip. False if their points differ. */
bool pass_on_chip(struct thunk *scores, int store, struct keyed_access reader);
