/* The passes from a program to a plan, in the order in which thunks/pipeline.c runs them. Until
 * solvers are chosen, the plan's root is a flat sequence of leaves, and a "position" is an index
 * into that sequence. A pass removes a leaf by setting its position to NULL. */
#pragma once

#include "thunks/planner.h"

typedef dotrt_error *plan_pass(struct planner *planner);

/* Gives each value a view, and appends a thunk to the root for each instruction that computes.
 * Every buffer is complete before it is read, and no parameter is overwritten. */
plan_pass lower_program;

/* Splices a constant factor, an added matrix and a narrowing convert into a contraction's epilogue.
 */
plan_pass fold_coefficients;

/* Drops thunks whose results nothing reads any more. */
plan_pass remove_dead_thunks;

/* Producer-consumer fusion of elementwise operations and reductions. */
plan_pass fuse_expressions;

/* Splices a bias, an activation and scales into a contraction's epilogue, where that is faster. */
plan_pass fuse_epilogues;

/* Makes one strided-batched GEMM of equal, independent contractions. */
plan_pass batch_contractions;

/* Layout assignment: gives each temporary the axis order and padding that cost its users least. */
plan_pass assign_layouts;

/* Turns temporaries that depend only on constant parameters into packed buffers, computed once. */
plan_pass pack_once;

/* Prologue and epilogue fusion for generated kernels: turns contractions into products. */
plan_pass make_products;

/* Fuses Q·Kᵀ, a softmax and P·V into flash attention. */
plan_pass fuse_attention;

/* Recomputes attention scores in each product that reads them, so that they never reach memory. */
plan_pass recompute_scores;

/* Joins two attentions that recompute the same scores, as those for dK and dV do. */
plan_pass share_scores;

/* Multi-output fusion of expressions that pass over the same array. */
plan_pass merge_expressions;

/* Horizontal fusion of independent products that are short, or that share a large operand. */
plan_pass group_products;

/* Back-to-back GEMM fusion of consecutive products and reductions whose rows are independent. */
plan_pass chain_products;

/* Undoes each fusion into a generated kernel where the unfused thunks are faster. */
plan_pass keep_faster_fusions;

/* Lets generated kernels read gathered rows, and write scattered ones, in place. */
plan_pass fuse_lookups;

/* Lets a thunk write its result over an operand that no later thunk reads. */
plan_pass write_in_place;

/* Copies aliased results over their parameters, unless they were written in place. */
plan_pass copy_aliased_results;

/* Peels the unaligned last rows or columns off a contraction, where the rest then runs faster. */
plan_pass peel_contractions;

/* When memory is short, runs a contraction in strips, so that its packing copies need less. */
plan_pass cut_strips;

/* Plans each body of a loop or a conditional, and puts its steps between the two ends of a region.
 */
plan_pass plan_bodies;

/* Replaces each leaf with the steps of its fastest solver, and lists the steps. */
plan_pass choose_solvers;

/* Spreads independent steps over branches. Without this pass, all steps stay on branch 0. */
plan_pass assign_branches;

/* Finds the steps on other branches that each step must wait for. */
plan_pass find_waits;

/* Buffer assignment: gives temporaries their offsets, and marks the constants that are read. */
plan_pass assign_memory;
