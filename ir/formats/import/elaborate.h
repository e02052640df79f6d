/* Elaboration turns the syntax tree into a program: it inlines calls, and flattens loops and
 * tuples. */
#pragma once

#include "ir/formats/import/unbounded.h"
#include "ir/program.h"

/* A check of a self-checking file, and the two instructions that it compares. */
struct assertion {
    const struct statement *statement;
    int actual, expected;
};

struct assertions {
    LIST(struct assertion) list;
};

/* Adds one function of the module, with all of its callees inlined, to an empty program. The caller
 * needs an allocation guard. The program keeps no pointer into the module. */
dotrt_error *elaborate(struct arena *scratch, const struct module *module,
                       const struct function *entry, struct bound_choice *choice,
                       dotrt_program *program);

/* The inferred types of the statements for which the text gives no type. */
struct inferred_types {
    struct table names;
    LIST(const struct value_type *) types;
    struct failure failure; /* the error that stopped the inference, if any */
};

/* Elaborates as much of the function as possible, only to infer its types. The types live in the
 * arena `keep`. */
dotrt_error *elaborate_types(struct arena *scratch, const struct module *module,
                             const struct function *entry, dotrt_program *program,
                             struct arena *keep, struct inferred_types *inferred);

/* Like `elaborate`, for a test function that takes no arguments and checks its own values. The
 * program gets no results, and the assertions live in `scratch`. */
dotrt_error *elaborate_case(struct arena *scratch, const struct module *module,
                            const struct function *entry, dotrt_program *program,
                            struct assertions *assertions);

/* Adds a custom call with a tuple of results. The results are consecutive values from `*first`
 * on. */
dotrt_error *declare_tuple_call(dotrt_program *program, const struct request *request,
                                const struct value_type *tuple, int *first);
