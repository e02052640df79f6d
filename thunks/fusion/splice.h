/* Two thunks with nodes, as one. Each step leaves the nodes to be put in order. */
#pragma once

#include "layout/match.h"
#include "thunks/thunk.h"

/* A copy of the host with room for the guest's nodes and accesses; NULL if they are too many. */
struct thunk *begin_splice(struct arena *arena, const struct thunk *base,
                           const struct thunk *added);

/* Appends the guest's nodes and accesses. Without a match, both have the same axes. */
void splice_nodes(struct arena *arena, struct thunk *joined, const struct thunk *added,
                  const struct match *match);

/* The node that stores this buffer, or -1. */
int find_store(const struct thunk *thunk, int buffer);

/* Makes a load take the value that a store has. */
void bypass_store(struct node *nodes, int load, int store);

void drop_store(struct node *store);

/* Does those two for all that the thunk both stores and loads. `keeps` tells by access whether a
 * store is still needed. False if it reads a result at another point than the one at hand, or has
 * no room. */
bool bypass_stores(struct arena *arena, struct thunk *joined, const bool *keeps);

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
