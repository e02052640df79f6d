/* Two thunks with nodes, as one. Each step leaves the nodes to be put in order. */
#pragma once

#include "layout/match.h"
#include "thunks/thunk.h"

/* A copy of the host with room for the guest's nodes and accesses; NULL if they are too many. */
struct thunk *begin_splice(struct arena *arena, const struct thunk *host,
                           const struct thunk *guest);

/* Appends the guest's nodes and accesses. Without a match, both have the same axes. */
void splice_nodes(struct arena *arena, struct thunk *joined, const struct thunk *guest,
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
