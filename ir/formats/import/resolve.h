/* The first half of elaboration: resolves names, sorts statements topologically, and computes the
 * inlined size. */
#pragma once

#include "ir/formats/import/syntax.h"

/* Against the size limits, every this many operands and tuple elements count as one more
 * instruction. */
enum {
    ITEMS_PER_INSTRUCTION = 16
};

/* A statement whose names are resolved. */
struct link {
    const struct statement *statement;
    const int *operands;       /* indices among the routine's links */
    struct routine *callee;    /* a call's target, a loop's body, or a general `to_apply` */
    struct routine *condition; /* of a loop */
    struct routine **branches; /* of a conditional */
    enum reducer reducer;      /* of a reduce */
    int combiner;              /* of a scatter */
    /* The type of that reducer's parameters, if the text gives it. */
    const struct value_type *reducer_type;
    /* The program's copies, which every inlined instance shares. */
    const void *literal;
    const char *metadata;
};

/* A resolved function that is reachable from the entry. */
struct routine {
    const struct function *function;
    struct link *links; /* one for each statement */
    int *order;         /* the links in topological order */
    int *parameters;    /* the links that are parameters, by number */
    int parameter_count;
    int root;

    bool finished;
    int depth;    /* the depth of the calls below this routine */
    int64_t size; /* in instructions, with all calls inlined */
};

/* Returns false if the elementwise operation is not a reducer. */
bool find_reducer(enum op op, enum reducer *reducer);

/* If the function computes only `root`, which applies a reducer to two parameters, returns one of
 * the parameters. Returns NULL otherwise, and if `root` is NULL. */
const struct statement *find_plain_reducer(const struct function *function,
                                           const struct statement *root, enum reducer *reducer);

/* Refuses an unknown name, a cycle, a recursion, and a program beyond the limits. */
dotrt_error *resolve(struct arena *arena, const struct module *module, const struct function *entry,
                     struct routine **routine);

/* Puts "file:line: instruction 'name': " before an error. Returns NULL for NULL. */
dotrt_error *statement_locate(const struct module *module, const struct statement *statement,
                              dotrt_error *error);
