/* The first half of elaboration: resolves names, orders statements, and measures the program. */
#pragma once

#include "ir/formats/import/syntax.h"

/* A statement counts once more for this many operands and tuple elements. */
enum {
    ITEMS_PER_INSTRUCTION = 16
};

/* A statement whose names are resolved. */
struct link {
    const struct statement *statement;
    const int *operands;    /* indices among the routine's links */
    struct routine *callee; /* of a call; a loop's body; or a reducer that is not one operation */
    struct routine *condition;             /* of a loop */
    enum reducer reducer;                  /* of a reduce */
    const struct value_type *reducer_type; /* of that reducer's parameters, if the text gives it */
    const void *literal; /* the program's copy, which every inlined instance shares */
};

/* A function that the entry reaches. */
struct routine {
    const struct function *function;
    struct link *links; /* one for each statement */
    int *order;         /* the links, each after its operands */
    int *parameters;    /* the links that are parameters, by number */
    int parameter_count;
    int root;

    bool finished;
    int depth;    /* of the calls under it */
    int64_t size; /* in instructions, with those calls inlined */
};

/* Refuses an unknown name, a cycle, a recursion, and a program beyond the limits. */
dotrt_error *resolve(struct arena *arena, const struct module *module, const struct function *entry,
                     struct routine **routine);

/* Puts "file:line: instruction 'name': " before an error; NULL stays NULL. */
dotrt_error *statement_locate(const struct module *module, const struct statement *statement,
                              dotrt_error *error);
