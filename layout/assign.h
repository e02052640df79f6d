/* Chooses where computed values go. */
#pragma once

#include "ir/program.h"
#include "layout/view.h"

/* Follows a result back through transposes and reshapes to the instruction that computes it, and
 * turns `view` from the result's into the one which that instruction should write. Returns the
 * instruction, or -1 if the result has to be copied. */
int layout_trace_result(const dotrt_program *program, int value, struct view *view);

/* The dense layout for an elementwise result that follows its least broadcast operand. */
dotrt_shape layout_follow_operands(const dotrt_shape *shape, const struct view *const *operands,
                                   int count);
