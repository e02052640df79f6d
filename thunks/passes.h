/* The stages that turn a program into a plan. thunks/pipeline.c runs them in order. */
#pragma once

#include "thunks/planner.h"

typedef dotrt_error *plan_pass(struct planner *planner);

/* Gives each value a view, and each instruction that computes a thunk, in the root sequence. Every
 * buffer is complete before it is read, and no parameter is overwritten. */
plan_pass lower_program;

/* Folds a constant factor into a contraction's alpha, and an added matrix into its beta, and a
 * narrowing convert into its store. */
plan_pass fold_coefficients;

/* Drops thunks whose results nothing reads any more. */
plan_pass remove_dead_thunks;

/* Merges expressions into the expressions that read them. */
plan_pass fuse_expressions;

/* Lets a contraction take in the whole expression that reads it, where a solver gains by that. */
plan_pass fuse_epilogues;

/* Makes one batch of equal independent contractions whose matrices are, or can be, evenly spaced.
 */
plan_pass batch_contractions;

/* Gives each temporary the order of axes, and the padding, that costs its users least. */
plan_pass assign_layouts;

/* Turns the temporaries that depend only on constant parameters into packed buffers. */
plan_pass pack_once;

/* Makes a product of each contraction that a generated kernel can run, with the expressions before
 * and after it. */
plan_pass make_products;

/* Makes one thunk of two products with a softmax between them. */
plan_pass fuse_attention;

/* Lets products work out the scores that they multiply, so that those need no memory. */
plan_pass recompute_scores;

/* Makes one expression of those that walk the same array. */
plan_pass merge_expressions;

/* Makes one thunk of short independent products, or of those that read the same large operand. */
plan_pass group_products;

/* Makes one thunk of consecutive products and reductions whose rows stay independent. */
plan_pass chain_products;

/* Undoes what those made, wherever its parts are faster. */
plan_pass keep_faster_fusions;

/* Splits the unaligned end off a contraction, where the rest then runs faster. */
plan_pass peel_contractions;

/* Has a contraction whose copies are too large for the target made in strips, which share one small
 * scratch. */
plan_pass cut_strips;

/* Lets a thunk write over an operand that it is the last to read. */
plan_pass write_in_place;

/* Copies aliased results over their parameters, unless they were written in place. */
plan_pass copy_aliased_results;

/* Replaces each leaf with the steps of its cheapest solver, and lists the steps. */
plan_pass choose_solvers;

/* Spreads independent steps over branches. Without it, all stay on the first. */
plan_pass assign_branches;

/* Works out what each step waits for. */
plan_pass find_waits;

/* Gives temporaries their offsets, and marks the constants that are read. */
plan_pass assign_memory;
