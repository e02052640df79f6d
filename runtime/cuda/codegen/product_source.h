/* Prints a product as the struct that kernels/gemm/product.cuh describes, into a member's body. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"
#include "runtime/cuda/cost/cost_model.h"

/* The outline of a member, at the alignments that it is prepared for. */
struct outline outline_member(const struct kernel *member);

/* Shortens a side's vectors to what a kernel takes: along k, or along the result's rows; and along
 * the other direction. Each limit counts for the largest power of two that divides it. */
void limit_vector(struct side *side, int index, int64_t first, int64_t second);

void print_sizes(struct kernel *member, const struct outline *outline);

/* `is_once` is for a settled operand that the block does not read again. */
void print_operand(struct kernel *member, const struct outline *outline, int index, bool is_once);
void print_result(struct kernel *member, const struct outline *outline);

/* All of those three. */
void print_product(struct kernel *member, const struct outline *outline, bool streams_rhs);

/* In place of the result, for a member of an attention: `score`, which returns what the epilogue
 * would pass on, and `keep_totals`, which stores those of a softmax. */
void print_score(struct kernel *member, bool is_rounded_later);
