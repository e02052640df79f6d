/* A product is a contraction in the form that generated kernels take: one expression over batch, m,
 * n and k. What lies under a dot node is a prologue, and what lies above is the epilogue. A left
 * operand does not move along n, nor a right one along m, nor the epilogue along k.
 *
 * Two dots of one product have the same left operand, as a gated pair has. The dots of a
 * ragged product have the group sizes as a third operand. */
#pragma once

#include "thunks/thunk.h"

enum {
    MAX_DOTS = 2,
    GROUP_SIZES = 2, /* among the operands of a dot */
};

struct dots {
    int count;
    int nodes[MAX_DOTS];
    dotrt_type accumulator;
    bool allows_tf32;
};

struct dots product_dots(const struct thunk *product);

static inline bool product_is_ragged(const struct thunk *product) {
    return product->ragged_role != ROLE_OUTER;
}

/* True for a product whose m and n can be exchanged. */
bool product_can_swap(const struct thunk *thunk);

/* Marks the nodes that compute one side, ACCESS_LHS or ACCESS_RHS, of all its dots; or the epilogue
 * with the dots, for ACCESS_RESULT. */
void product_mark(const struct thunk *product, int side, bool marks[MAX_NODES]);

/* True if the access is read for that side. */
bool product_multiplies(const struct thunk *product, int access, int side);

/* The access of the marked nodes with the most bytes, stores first; -1 if they have none. */
int product_lead_access(const struct thunk *product, const bool marks[MAX_NODES]);

/* Of a contraction, ragged or not. NULL if that is pinned, has nothing to sum, or has loops. */
struct thunk *product_from(struct arena *arena, const struct thunk *contraction);

/* Exchanges m with n, and left with right. */
void product_swap(struct arena *arena, struct thunk *product);

/* Makes it round each dot to its own type, at a node for each. The accesses keep their order. */
void product_round_sums(struct arena *arena, struct thunk *product);

/* Orders the nodes, and the axes so that a tile of the first positions of each role has the longest
 * runs of memory. No clone may share the nodes. */
void product_finish(struct arena *arena, struct thunk *product);

/* How many parts its sums are cut into. */
int64_t product_split_count(const struct thunk *product);
