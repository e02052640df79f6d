/* The passes over programs. Programs are immutable, so each pass writes a new program.
 * thunks/pipeline.c gives the order. */
#pragma once

#include "ir/expand/expand.h"
#include "ir/passes/statistics.h"

/* A literal of up to this many bytes may belong to a pass's temporary program. Whatever outlives
 * that program must copy such a literal. */
enum {
    MAX_FOLDED_BYTES = 4096
};

struct rewrite {
    struct arena *scratch;
    const dotrt_program *from;
    const dotrt_plan_options *options;
    bool tensor_cores;    /* the target multiplies narrow types faster than f32 */
    bool kernel_splits;   /* a kernel runs the split algorithms of all dots but ragged ones */
    bool fuses_attention; /* the plan may have attention kernels */
    bool keeps_mxfp8;     /* the target runs MXFP8 dots as they are */
    double bandwidth, launch_seconds; /* of the target */
    struct pass_statistics *statistics;

    struct emitter to; /* `to.program` is NULL until rewrite_begin; the caller releases it */
    int *values;       /* maps each value of `from` to its value in the new program, or to -1 */
};

/* A pass that finds nothing to do does not call rewrite_begin. */
typedef dotrt_error *program_pass(struct rewrite *rewrite);

/* Leaves no loop and no case, but calls of their bodies; see control/control.h. Of the values, only
 * the results are mapped to the new program. */
program_pass outline_control_flow;

/* DCE: removes the instructions on which no result depends. Parameters stay. */
program_pass remove_dead_code;

/* Folds arithmetic on splats and small constants. */
program_pass fold_constants;

/* CSE: computes equal instructions once. */
program_pass eliminate_common_subexpressions;

/* Turns gathers that only reorder a dimension, in a regular and known way, into views. */
program_pass view_permutations;

/* Multiplies chains of dots in their cheapest order if the options allow reassociation. Otherwise
 * the pass only records the flops that reassociation would save. */
program_pass reassociate_dots;

/* Moves scalar scales from the dequantized fp8 operands of a dot to its result. */
program_pass narrow_fp8_dots;

/* Gives each dot its own copy of a dequantisation that other instructions read too. */
program_pass unshare_dequantisations;

/* Writes the backward pass of an attention so that it needs no scores from the forward pass. */
program_pass rewrite_softmax_gradients;

/* Writes a sum of pads that do not overlap as a concatenation. */
program_pass concatenate_padded_sums;

/* On a GPU, writes a concatenation of two halves as a select, which can fuse. */
program_pass select_concatenations;

/* Merges dots that multiply the same value by different constant parameters into one dot. */
program_pass concatenate_siblings;

/* Leaves only dots that a GEMM computes directly: no scales, no algorithm that rounds or splits the
 * operands, no operand of a higher type kind than the result, and no 4-bit result. */
program_pass expand_dots;

/* Leaves only the reductions between ranks that both NCCL and MPI compute correctly. */
program_pass expand_collectives;

/* Starts the new program. */
dotrt_error *rewrite_begin(struct rewrite *rewrite);

/* Returns a request for the same instruction, with its operands mapped into the new program. */
struct request rewrite_request(const struct rewrite *rewrite, int value);

/* rewrite_replace maps a value to `equal` in the new program. rewrite_keep maps a value to a copy
 * of its instruction. */
void rewrite_replace(struct rewrite *rewrite, int value, int equal);
void rewrite_keep(struct rewrite *rewrite, int value);

/* Adds the results, and returns the first error of the whole rewrite. */
dotrt_error *rewrite_finish(struct rewrite *rewrite);

/* Returns the use count of each value. Both operands and results count as uses. */
const int *rewrite_count_uses(const struct rewrite *rewrite);
