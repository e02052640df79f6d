/* Helpers for the passes that make attention thunks: attention.c, recompute.c and share_scores.c.
 * The members of an attention are products. The first one or two, the scorers, compute scores
 * (Q·Kᵀ), with the keys as their n. The next, `pv`, computes P·V, with the keys as its k. Each
 * passes its result to the next in registers. If the second scorer has two stores, a fourth member
 * is the P·V of its second store. */
#pragma once

#include "thunks/fusion/kernels.h"

/* An access of a nest, and the role that the keys have there. */
struct keyed_access {
    struct nest *nest;
    int access;
    enum role keys;
};

/* Swaps a product's operands if needed, so that its n runs along the keys that `reader` reads.
 * Returns the access that stores the scores, or -1 if neither orientation fits. */
int orient_scores(struct arena *arena, struct thunk *scores, struct keyed_access reader);

/* Swaps the operands of P·V if needed, so that `buffer` is the left one, and returns that access.
 * Returns -1 if the buffer has a prologue other than a rounding, or if the product also reads it
 * elsewhere. */
int orient_pv(struct arena *arena, struct thunk *pv, int buffer);

/* Redirects a member's store and the next member's load to ON_CHIP_BUFFER. Returns false if the two
 * do not visit the same elements in the same order. */
bool pass_on_chip(struct thunk *scores, int store, struct keyed_access reader);

/* Makes an attention of members that are lined up. Query heads that share their keys (GQA) become
 * rows of one tile, which then reads those keys once. */
struct thunk *make_attention(struct arena *arena, struct thunk *const *members, int count);
