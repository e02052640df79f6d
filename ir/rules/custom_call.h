/* Custom calls with several results, and results that update an operand. */
#pragma once

#include "ir/dynamic/declare.h"
#include "ir/formats/import/syntax.h"

/* Declares a call and its tuple of results, which are `*first` and those that follow it. */
dotrt_error *declare_tuple_call(dotrt_program *program, const struct request *request,
                                const struct value_type *tuple, int *first);

/* Refuses aliases that a call with these results cannot have. */
dotrt_error *verify_operand_aliases(const dotrt_program *program, int call);
