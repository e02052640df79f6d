/* One contraction, written as a program. */
#pragma once

#include "ir/program.h"

/* Arrays whose last dimension runs backwards in memory, which strides cannot say. */
enum reversal {
    REVERSED_RHS = 1 << 0,
    REVERSED_RESULT = 1 << 1, /* and the addend */
};

/* The program must be empty. */
dotrt_error *write_contraction(dotrt_program *program, const dotrt_contraction *given,
                               unsigned reversed);
