/* Custom calls with several results, and results that update an operand. */
#pragma once

#include "ir/program.h"

/* Refuses aliases that a call with these results cannot have. */
dotrt_error *verify_operand_aliases(const dotrt_program *program, int call);
