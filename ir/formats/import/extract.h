/* Extracts parts of a module as functions of their own, for a dotrt_selection. */
#pragma once

#include "ir/formats/import/syntax.h"

/* A statement, and the index of its function in the module. */
struct place {
    int function;
    const struct statement *statement;
};

/* A module's statements by name, so that extracting a statement takes no time proportional to the
 * module. */
struct module_index {
    const struct module *module;
    int entry;           /* the entry function's index, or -1 */
    struct table *names; /* by function */

    /* The statements outside the entry function. A name that is already taken gets its function's
     * name as a prefix: "silu.3". */
    struct table other_names;
    LIST(struct place) others;

    LIST(const char *) dots; /* the names of all dots and cuBLAS calls, even the unreadable ones */
};

void index_module(struct arena *arena, const struct module *module, struct module_index *index);

/* Finds the instruction with this name or label. The entry function is searched first. */
dotrt_error *find_statement(const struct module_index *index, const char *name,
                            struct place *place);

/* Like find_statement, within one function, which need not belong to the module. */
dotrt_error *find_in_function(const struct function *function, const char *name,
                              const struct statement **statement);

/* Returns NULL if the function has no statement of this name. */
const struct statement *index_find(const struct module_index *index, int function,
                                   const char *name);

/* Returns a function that computes only this instruction. The operands become parameters, in their
 * order, unless they are constants. A parameter has no type if the text gives none for the
 * operand. */
struct function *extract_statement(struct arena *arena, const struct module_index *index,
                                   struct place place);

/* Returns a copy of the function without its unreadable statements. The copy is good only for
 * inferring types. */
struct function *readable_part(struct arena *arena, const struct function *function);

/* Returns a copy of the function whose result is the given statement. */
struct function *cut_function(struct arena *arena, const struct function *function,
                              const struct statement *statement);
