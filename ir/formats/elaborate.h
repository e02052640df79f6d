/* From the syntax form to a program: calls are inlined, and tuples flattened. */
#pragma once

#include "ir/formats/syntax.h"
#include "ir/program.h"

/* Adds one function of the module, and all that it calls, to an empty program. Both arenas need a
 * guard. The program keeps nothing of the module. */
dotrt_error *elaborate(struct arena *scratch, const struct module *module,
                       const struct function *entry, dotrt_program *program);
