/* Finds the masks of an attention, so that its kernel can skip the tiles that they hide, and leave
 * them out where they keep every score. A mask is a select between scores and something else. It
 * hides if a weight is then zero, or a logit far below the usual ones. The predicate must compare
 * positions or be a padding mask, so that interval arithmetic can bound it over a tile; see
 * kernels/attention/intervals.cuh. */
#pragma once

#include "thunks/product.h"

enum {
    MAX_SCORERS = 2, /* the members of an attention that come before P·V */
    MAX_ATTENTION_MEMBERS = MAX_SCORERS + 2,
};

static inline int attention_scorer_count(const struct thunk *attention) {
    return attention->members.count > MAX_SCORERS ? MAX_SCORERS : 1;
}

/* True if a scorer's load or store passes scores between members, in registers. */
static inline bool is_on_chip(const struct thunk *scorer, const struct node *transfer) {
    return thunk_access(scorer, transfer->access)->buffer == ON_CHIP_BUFFER;
}

struct mask {
    unsigned char kept; /* the operand that has the scores, or 0 if the node is no mask */
    bool hides;         /* a tile in which it keeps no score can be skipped */
};

struct masks {
    struct mask of_node[MAX_SCORERS][MAX_NODES];
    bool exist;
    bool follow_rows;    /* those that hide differ between the queries of one batch */
    double masked_score; /* what no masked logit exceeds, which may be minus infinity */
};

void find_masks(const struct thunk *attention, struct masks *masks);

/* Marks the nodes of a scorer whose values can be bounded over a tile. */
void mark_bounded(const struct thunk *scorer, bool bounded[MAX_NODES]);
