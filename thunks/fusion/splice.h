/* Splices the nodes of two expressions or products into one thunk. These functions do the mechanics
 * of a fusion, and the passes decide whether it pays. After the steps in the first half of this
 * file, the caller must order the nodes (expression_order). */
#pragma once

#include "layout/match.h"
#include "thunks/thunk.h"

/* Returns a copy of `base` with room for the nodes and accesses of `added`, or NULL if together
 * they exceed the limits. */
struct thunk *begin_splice(struct arena *arena, const struct thunk *base,
                           const struct thunk *added);

/* Appends the nodes and accesses of `added`. `match` is NULL if both thunks have the same axes. */
void splice_nodes(struct arena *arena, struct thunk *joined, const struct thunk *added,
                  const struct match *match);

/* Returns the node that stores this buffer, or -1. */
int find_store(const struct thunk *thunk, int buffer);

void drop_store(struct node *store);

/* Returns a copy of `reader` that computes what it loaded through `access`, which is the only store
 * of `producer`. Returns NULL on a mismatch. */
struct thunk *splice_producer(struct arena *arena, const struct thunk *reader, int access,
                              const struct thunk *producer);

/* Forwards every store that the thunk also loads, and drops the store unless `keeps` is true for
 * its access. Returns false if a load reads another point than the store wrote, or if the nodes
 * would be too many. */
bool bypass_stores(struct arena *arena, struct thunk *joined, const bool *keeps);

/* ---- Fusing into products; each returns a new product, or NULL on a mismatch ---- */

/* Prologue fusion. The product reads the expression's only store through `access`. */
struct thunk *product_with_prologue(struct arena *arena, const struct thunk *product, int access,
                                    const struct thunk *expression);

/* Epilogue fusion. The expression reads each element of one of the product's stores through
 * `access`. `keeps` tells, by access of the product, whether a store is still needed. */
struct thunk *product_with_epilogue(struct arena *arena, const struct thunk *product,
                                    const bool *keeps, const struct thunk *expression, int access);

/* Returns a copy that stores only this buffer, without the nodes that become dead. Never fails. */
struct thunk *product_with_one_store(struct arena *arena, const struct thunk *product, int buffer);

/* Makes a gated GEMM of two products that have one dot each, the same axes, and a common
 * operand. */
struct thunk *product_pair(struct arena *arena, const struct thunk *a, const struct thunk *b);

/* The same from the two halves of one product's columns, as when gate and up share a matrix. */
struct thunk *product_pair_halves(struct arena *arena, const struct thunk *product);
