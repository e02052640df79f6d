/* Parts of a module, as functions of their own. */
#pragma once

#include "ir/formats/import/syntax.h"

/* A statement, and the place of its function among the module's. */
struct place {
    int function;
    const struct statement *statement;
};

/* A module's statements by name, so that taking one out costs no more than that one does. */
struct module_index {
    const struct module *module;
    int entry;           /* -1 if there is none */
    struct table *names; /* by function */

    /* Of the other functions than the entry. A name that is taken is qualified: "silu.3". */
    struct table other_names;
    LIST(struct place) others;

    LIST(const char *) dots; /* and calls of cuBLAS, even those that could not be read */
};

void index_module(struct arena *arena, const struct module *module, struct module_index *index);

/* The instruction of this name or label; the entry is searched first. */
dotrt_error *find_statement(const struct module_index *index, const char *name,
                            struct place *place);

/* The same within one function, which need not be the module's. */
dotrt_error *find_in_function(const struct function *function, const char *name,
                              const struct statement **statement);

/* NULL if the function has no statement of this name. */
const struct statement *index_find(const struct module_index *index, int function,
                                   const char *name);

/* A function of that one instruction. Its operands become parameters, in their order, unless they
 * are constants. One whose type the text leaves out has none. */
struct function *extract_statement(struct arena *arena, const struct module_index *index,
                                   struct place place);

/* A copy of the function without what could not be read, which is good only for inferring types. */
struct function *readable_part(struct arena *arena, const struct function *function);

/* A copy of the function that returns this one of its instructions. */
struct function *cut_function(struct arena *arena, const struct function *function,
                              const struct statement *statement);
