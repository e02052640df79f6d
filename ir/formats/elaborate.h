/* From the syntax form to a program: calls are inlined, and tuples flattened. */
#pragma once

#include "ir/formats/syntax.h"
#include "ir/program.h"

/* A check of a self-checking file, and the two instructions that it compares. */
struct assertion {
    const struct statement *statement;
    int actual, expected;
};

struct assertions {
    LIST(struct assertion) list;
};

/* Adds one function of the module, and all that it calls, to an empty program. Both arenas need a
 * guard. The program keeps nothing of the module. */
dotrt_error *elaborate(struct arena *scratch, const struct module *module,
                       const struct function *entry, dotrt_program *program);

/* The same for a function that takes nothing and checks its own values. The program gets no
 * results, and the assertions live in `scratch`. */
dotrt_error *elaborate_case(struct arena *scratch, const struct module *module,
                            const struct function *entry, dotrt_program *program,
                            struct assertions *assertions);
