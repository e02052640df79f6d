/* From the syntax form to a program: calls are inlined, and tuples flattened. */
#pragma once

#include "ir/formats/import/syntax.h"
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

/* The types of a function's statements for which the text gives none. */
struct inferred_types {
    struct table names;
    LIST(const struct value_type *) types;
    struct failure failure; /* that kept the rest from being inferred */
};

/* Elaborates as much of the function as can be, only to learn those. They live in `keep`. */
dotrt_error *elaborate_types(struct arena *scratch, const struct module *module,
                             const struct function *entry, dotrt_program *program,
                             struct arena *keep, struct inferred_types *inferred);

/* As `elaborate`, for a function that takes nothing and checks its own values. The program gets no
 * results, and the assertions live in `scratch`. */
dotrt_error *elaborate_case(struct arena *scratch, const struct module *module,
                            const struct function *entry, dotrt_program *program,
                            struct assertions *assertions);

/* Declares a call and its tuple of results, which are `*first` and those that follow it. */
dotrt_error *declare_tuple_call(dotrt_program *program, const struct request *request,
                                const struct value_type *tuple, int *first);
