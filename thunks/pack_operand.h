/* Helper steps that write a product's operand to a new buffer, in a form that a kernel can load
 * well, as by TMA. The step runs the operand's prologue. The buffer holds dense matrices with
 * padded lines, and is filled only once if the operand is constant. */
#pragma once

#include "thunks/plan.h"
#include "thunks/quantised.h"

/* Operands are multiplied by 2 to this power before they are split. Every bf16 part of a subnormal
 * f32 is then a normal number, so the split loses no bit. */
enum {
    SPLIT_SCALE_EXPONENT = 23
};

/* The alignment in bytes that TMA needs of a matrix and of its strides. */
enum {
    TMA_ALIGNMENT = 16
};

/* The dimension that an operand has beside k. */
static inline enum role line_role(int side) {
    return side == ACCESS_LHS ? ROLE_M : ROLE_N;
}

/* True if the operand, ACCESS_LHS or ACCESS_RHS, varies along this axis. */
bool operand_moves_along(const struct thunk *product, int side, int axis);

/* True if the operand comes from constant parameters, and from nothing that changes. */
bool operand_is_constant(const dotrt_plan *plan, const struct thunk *product, int side);

/* Starts an expression with the product's nest, and all of its nodes but the stores, under the same
 * numbers. */
struct thunk *product_prologue_step(struct arena *arena, const struct thunk *product);

/* Makes the operand a plain load of `type` that is contiguous along `minor`. Returns false if the
 * plan has no memory for the copy, or the product no room for it. */
bool product_pack_operand(struct offer *offer, struct thunk *product, int side, dotrt_type type,
                          enum role minor);

/* Splits the scaled right operand into this many bf16 matrices that add up to it, largest first,
 * and appends their accesses to the product. They are contiguous along n. A complex operand has a
 * real and an imaginary matrix for each part. The product keeps its own operand too. */
bool product_split_operand(struct offer *offer, struct thunk *product, int parts);

/* True if the stored elements of quantised weights, which are the right operand, are constant. */
bool weights_are_constant(const dotrt_plan *plan, const struct thunk *product,
                          const struct quantised *weights);

/* Makes the stored elements of such weights a load that is contiguous along k, and keeps them as
 * narrow as they are. `weights` comes from match_repackable_weights, and is stale afterwards.
 * Returns false as product_pack_operand does. */
bool product_repack_weights(struct offer *offer, struct thunk *product,
                            const struct quantised *weights);
