/* A product is a contraction in the form that generated kernels take: one expression over batch, m,
 * n and k. What lies under a dot node is a prologue, and what lies above is the epilogue. A left
 * operand does not move along n, nor a right one along m, nor the epilogue along k.
 *
 * Two dots of one product have the same left operand, as a gated pair has. The dots of a
 * ragged product have the group sizes as a third operand. */
#pragma once

#include "thunks/plan.h"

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

/* Cuts k into parts of this depth. steps[0] is a product that stores each part's sums in a new
 * buffer, and steps[1] an expression that adds them up in a fixed order and runs the epilogue.
 * False if the nest is full. */
bool product_split_k(dotrt_plan *plan, struct arena *arena, const struct thunk *product,
                     int64_t split_k_depth, struct thunk *steps[2]);

/* ---- Joining; each gives a new product, or NULL if the two do not line up ---- */

/* Takes in the expression whose one store the product reads by this access. */
struct thunk *product_with_prologue(struct arena *arena, const struct thunk *product, int access,
                                    const struct thunk *expression);

/* Takes in an expression that reads each element of one of the product's stores, by this access.
 * `keeps` tells by access of the product whether a store is still needed. */
struct thunk *product_with_epilogue(struct arena *arena, const struct thunk *product,
                                    const bool *keeps, const struct thunk *expression, int access);

/* A copy that stores only this buffer, and computes only what that needs. Never NULL. */
struct thunk *product_with_one_store(struct arena *arena, const struct thunk *product, int buffer);

/* Two products of one dot each, with the same axes and one operand in common. */
struct thunk *product_pair(struct arena *arena, const struct thunk *a, const struct thunk *b);
