/* How the Hopper GEMM's operands reach TMA, which reads a batch of matrices with one stride for
 * each of the three dimensions. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"
#include "runtime/cuda/cost/geometry.h"
#include "thunks/pack_operand.h"

enum {
    WARPGROUP_THREADS = 4 * WARP,
    WGMMA_ROWS = 64,
    SWIZZLE_BYTES = 128, /* of a TMA box along its contiguous dimension */
};

/* The dimension along which TMA would read an operand: the operand's own, if the kernel can take
 * that. */
enum role tma_minor_role(const struct gemm_problem *problem, int side);

/* True if TMA can read the operand where it is, as the problem's element type. */
bool tma_can_load(const struct gemm_problem *problem, int side);

/* True if TMA can read a quantised operand's stored elements, with k contiguous. */
bool tma_can_load_stored(const struct gemm_problem *problem, int side);

/* True if A's rows are gathered, and the producer warp can copy each in vectors of 16 bytes. */
bool can_gather_a(const struct gemm_problem *problem);

/* The narrowest of the wgmma widths that attention uses that has this many columns, or 0. */
int wgmma_width(int64_t columns);

/* True if the buffers are aligned well enough too, which is known only at run time. */
bool tma_can_load_buffers(const struct kernel *member, const struct gemm_problem *problem);

/* Gives the launch its tensor maps: A's, whose boxes have `rows`, then one for each matrix of B,
 * and last one for B's narrow tiles if `tail_columns` differ from the tile's. Prints the functions
 * that turn an index of the batch into each operand's coordinate. */
void write_tensor_maps(struct kernel *member, const struct gemm_problem *problem,
                       const struct geometry *geometry, int rows, int tail_columns);
