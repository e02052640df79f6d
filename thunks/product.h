/* A product is a GEMM with a fused prologue and epilogue, which is the form that generated kernels
 * take. It is one expression over the axes batch, m, n and k. The nodes that feed a dot node are
 * the prologue, and the nodes that use a dot's value are the epilogue. The left operand does not
 * move along n, nor the right operand along m, nor the epilogue along k.
 *
 * A product with two dots is a gated GEMM, as in SwiGLU, and both dots have the same left operand.
 * The dots of a ragged product take the group sizes as a third operand. fusion/products.c makes
 * products from contractions. */
#pragma once

#include "thunks/thunk.h"

enum {
    MAX_DOTS = 2,
    GROUP_SIZES = 2, /* the index of the group sizes among a ragged dot's operands */
};

/* A product's dot nodes, and the precision that they share. */
struct dots {
    int count;
    int nodes[MAX_DOTS];
    dotrt_type accumulator;
    bool allows_tf32, allows_fp8;
    int bf16_products; /* see dot_bf16_products */
};

struct dots product_dots(const struct thunk *product);

static inline bool product_is_ragged(const struct thunk *product) {
    return product->ragged_role != ROLE_OUTER;
}

/* True for a product whose m and n can be exchanged. */
bool product_can_swap(const struct thunk *thunk);

/* Marks the prologue of one operand, ACCESS_LHS or ACCESS_RHS, of all the dots. For ACCESS_RESULT
 * it marks the epilogue and the dots. */
void product_mark(const struct thunk *product, int side, bool marks[MAX_NODES]);

/* True if a node that product_mark marks for `side` loads this access. */
bool product_multiplies(const struct thunk *product, int access, int side);

/* Returns the largest store among the marked nodes, or else the largest load, or else -1. */
int product_lead_access(const struct thunk *product, const bool marks[MAX_NODES]);

/* Returns the largest load that a node needs, or -1. */
int product_lead_of(const struct thunk *product, int node);

/* Turns a contraction, ragged or not, into a product. Returns NULL if the contraction is pinned to
 * a cuBLASLt algorithm, has no k, or has loop axes. */
struct thunk *product_from(struct arena *arena, const struct thunk *contraction);

/* Exchanges m with n and the left operand with the right, by (A·B)ᵀ = Bᵀ·Aᵀ. */
void product_swap(struct arena *arena, struct thunk *product);

/* Inserts a convert after each dot, which rounds the accumulator to the dot's own type. The
 * accesses keep their order. */
void product_round_sums(struct arena *arena, struct thunk *product);

/* Brings a product into canonical form. The nodes are ordered, and so are the axes of each role, so
 * that a tile covers the longest contiguous runs of memory. No clone may share the nodes. */
void product_finish(struct arena *arena, struct thunk *product);

/* Orders the axes of m or n as the result has them. That suits an operand which will be copied. */
void product_follow_result(struct thunk *product, enum role role);

/* Returns the split-K factor, which is 1 without split-K. */
symint product_split_count(const struct thunk *product);
