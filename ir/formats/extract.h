/* Parts of a module, as functions of their own. */
#pragma once

#include "ir/formats/syntax.h"

/* True for a dot, or for a call of cuBLAS, even one that could not be read. */
bool statement_is_dot(const struct statement *statement);

/* The instruction of this name, and the function that has it; the entry is searched first. */
dotrt_error *find_statement(const struct module *module, const char *name,
                            const struct function **owner, const struct statement **statement);

/* A function of that one instruction. Its operands become parameters, in their order, unless they
 * are constants. One whose type the text leaves out has none. */
struct function *extract_statement(struct arena *arena, const struct function *owner,
                                   const struct statement *statement);

/* A copy of the function that returns this one of its instructions. */
struct function *cut_function(struct arena *arena, const struct function *function,
                              const struct statement *statement);
