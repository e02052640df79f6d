/* The rule for results of a custom call that alias an operand. */
#pragma once

#include "ir/program.h"

/* Refuses an alias that names no operand, repeats an operand, or joins different shapes. */
dotrt_error *verify_operand_aliases(const dotrt_program *program, int call);
