/* The tile of kernels/gemm/skinny.cuh, which the skinny and chain solvers share: at most 16 rows,
 * with B loaded from memory straight into MMA fragments, and k split among the warps. */
#pragma once

#include "runtime/cuda/codegen/product_source.h"
#include "runtime/cuda/cost/cost_model.h"

/* Completes a geometry that has its tile's m and n and its warps, and shortens the problem's
 * vectors to suit it. A thread may spend `b_registers` on loads of B that are in flight. */
void skinny_tile_lay_out(struct gemm_problem *problem, int b_registers, struct geometry *geometry);

struct counters skinny_tile_count(const struct gemm_problem *problem,
                                  const struct geometry *geometry);

/* Prints the product, and the type `config` that describes its tile. */
void skinny_tile_print(struct kernel *member, const struct gemm_problem *problem,
                       const struct geometry *geometry, bool streams_rhs);
