/* Prints a product into a member's body, as the struct that kernels/gemm/product.cuh describes. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"
#include "runtime/cuda/cost/geometry.h"
#include "thunks/quantised.h"

/* The problem of a member, at the alignments of the buffers that it is being prepared for. */
struct gemm_problem member_problem(const struct kernel *member);

/* Gives a member the grid, the block and the shared memory of a geometry. */
void set_launch(struct kernel *member, const struct gemm_problem *problem,
                const struct geometry *geometry);

void print_sizes(struct kernel *member, const struct gemm_problem *problem);

/* `is_streamed` is for a read-only operand that the block loads once. Its loads bypass L1, and may
 * start before the PDL wait. */
void print_operand(struct kernel *member, const struct gemm_problem *problem, int index,
                   bool is_streamed);
void print_result(struct kernel *member, const struct gemm_problem *problem);

/* Prints the struct `lhs_scales` or `rhs_scales`, which gives a quantised operand's first terms for
 * each dot, at one position. */
void print_scales(struct kernel *member, const struct gemm_problem *problem, int index,
                  const struct quantised *operand, int term_count);

/* Prints B with a prologue that decodes whole words, in the order of `dequantize_interleaved`. */
void print_quantised_rhs(struct kernel *member, const struct gemm_problem *problem,
                         const struct quantised *operand, bool is_streamed);

/* Prints the sizes, both operands and the result. `streams_rhs` is B's `is_streamed`. */
void print_product(struct kernel *member, const struct gemm_problem *problem, bool streams_rhs);
