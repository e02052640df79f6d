/* Turns a dotrt_contraction into a program. */
#pragma once

#include "ir/program.h"

/* Marks the arrays whose last dimension runs backwards in memory, since a shape has no negative
 * strides. */
enum reversal {
    REVERSED_RHS = 1 << 0,
    REVERSED_RESULT = 1 << 1, /* applies to the addend too */
};

/* The program must be empty. */
dotrt_error *write_contraction(dotrt_program *program, const dotrt_contraction *given,
                               unsigned reversed);
