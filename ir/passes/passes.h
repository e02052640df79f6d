/* Passes over programs. Each writes a new program, since programs never change. */
#pragma once

#include "ir/expand/expand.h"
#include "ir/passes/statistics.h"

/* A literal of up to this many bytes may be a pass's own, so whatever outlives the pass copies it.
 */
enum {
    MAX_FOLDED_BYTES = 4096
};

struct rewrite {
    struct arena *scratch;
    const dotrt_program *from;
    const dotrt_plan_options *options;
    bool tensor_cores; /* the target multiplies narrow types faster than f32 */
    struct pass_statistics *statistics;

    struct emitter to; /* its program is NULL until the pass begins one; the caller releases it */
    int *values;       /* for each instruction of `from`, its equal in the new program, or -1 */
};

/* A pass that finds nothing to do does not begin a program. */
typedef dotrt_error *program_pass(struct rewrite *rewrite);

/* Removes what no result depends on. Parameters stay. */
program_pass remove_dead_code;

/* Does the arithmetic on splats and small constants. */
program_pass fold_constants;

/* Computes equal instructions once. */
program_pass eliminate_common_subexpressions;

/* Multiplies chains of dots in their cheapest order if the options allow it. If not, it only works
 * out what that would save. */
program_pass reassociate_dots;

/* Moves scalar scales from the dequantized fp8 operands of a dot to its result. */
program_pass narrow_fp8_dots;

/* Makes one dot of those that multiply the same value by different constant parameters. */
program_pass concatenate_siblings;

/* Leaves only dots that a contraction computes as they stand: no scales, no algorithm that rounds
 * or splits the operands, no operand of a higher kind than the result, and no 4-bit result. */
program_pass expand_dots;

/* Leaves only the reductions between ranks that NCCL and MPI both do rightly. */
program_pass expand_collectives;

/* Starts the new program. */
dotrt_error *rewrite_begin(struct rewrite *rewrite);

/* A request for the same instruction, on the new program's values. */
struct request rewrite_request(const struct rewrite *rewrite, int value);

/* Gives an instruction its equal in the new program: the given one, or a copy of itself. */
void rewrite_replace(struct rewrite *rewrite, int value, int equal);
void rewrite_keep(struct rewrite *rewrite, int value);

/* Adds the results, and returns the first error of the whole rewrite. */
dotrt_error *rewrite_finish(struct rewrite *rewrite);

/* For each instruction, how many operands and results it is. */
const int *rewrite_count_uses(const struct rewrite *rewrite);
