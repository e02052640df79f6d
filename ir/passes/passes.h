/* Passes over programs. Each writes a new program, since programs never change. */
#pragma once

#include "ir/expand.h"

struct rewrite {
    struct arena *scratch;
    const dotrt_program *from;
    struct emitter to; /* its program is NULL until the pass begins one; the caller releases it */
    int *values;       /* for each instruction of `from`, its equal in the new program, or -1 */
    bool tensor_cores; /* the target multiplies narrow types faster than f32 */
};

/* A pass that finds nothing to do does not begin a program. */
typedef dotrt_error *program_pass(struct rewrite *rewrite);

/* Removes what no result depends on. Parameters stay. */
program_pass remove_dead_code;

/* Leaves only dots that a contraction computes as they stand: no scales, no algorithm that rounds
 * or splits the operands, no operand of a higher kind than the result, and no 4-bit result. */
program_pass expand_dots;

/* Starts the new program, whose arena joins the scratch arena's guard. */
dotrt_error *rewrite_begin(struct rewrite *rewrite);

/* A request for the same instruction, on the new program's values. */
struct request rewrite_request(const struct rewrite *rewrite, int value);

/* Adds the results, and returns the first error of the whole rewrite. */
dotrt_error *rewrite_finish(struct rewrite *rewrite);
