/* Finds the masks of an attention, so that its kernel can skip the tiles that they hide. A mask is
 * a select between scores and a constant. With the constant, a weight must be zero or a logit far
 * below the usual ones. The predicate must compare positions, so that interval arithmetic can
 * bound it over a tile; see kernels/attention/intervals.cuh. */
#pragma once

#include "thunks/product.h"

/* The members of an attention that come before P·V. */
enum {
    MAX_SCORERS = 2
};

/* True if a scorer's load or store passes scores between members, in registers. */
static inline bool is_on_chip(const struct thunk *scorer, const struct node *transfer) {
    return thunk_access(scorer, transfer->access)->buffer == ON_CHIP_BUFFER;
}

struct masks {
    /* By scorer and node: the operand of a mask that keeps the scores, or 0 for any other node. */
    unsigned char keeps[MAX_SCORERS][MAX_NODES];
    bool exist;
    bool follow_rows;    /* they differ between the queries of one batch */
    double masked_score; /* what no masked logit exceeds, which may be minus infinity */
};

void find_masks(const struct thunk *attention, struct masks *masks);

/* Marks the nodes of a scorer whose values can be bounded over a tile. */
void mark_bounded(const struct thunk *scorer, bool bounded[MAX_NODES]);
