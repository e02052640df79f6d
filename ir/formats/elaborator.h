/* What the parts of elaboration share. */
#pragma once

#include "ir/formats/elaborate.h"
#include "ir/formats/resolve.h"

/* What a statement stands for: one of the program's instructions, or a tuple. */
struct value {
    int instruction; /* -1 for a tuple */
    int count;
    const struct value *elements;

    int depth;
    int size;   /* it and everything in it, tuples included */
    int offset; /* the sizes of what precedes it in its tuple */
};

struct elaborator {
    struct arena *scratch;
    const struct module *module;
    dotrt_program *program;
    struct assertions *assertions; /* NULL where checks are refused */
    int64_t unrolled;              /* the statements that loops and reducers have repeated */
};

static inline struct value array_value(int instruction) {
    return (struct value){instruction, .size = 1};
}

static inline bool is_tuple(const struct value *value) {
    return value->instruction < 0;
}

/* It keeps the elements. */
dotrt_error *make_tuple(struct value *elements, int count, struct value *tuple);

/* Counts one more instance of the routine against the limit. */
dotrt_error *note_repetition(struct elaborator *elaborator, const struct routine *routine);

/* The errors of these two say where they arose. */
dotrt_error *inline_call(struct elaborator *elaborator, struct routine *callee,
                         const struct value *arguments, struct value *value);
dotrt_error *unroll_loop(struct elaborator *elaborator, const struct link *loop,
                         struct value *operands, struct value *value);

/* For a collective with operands, whose request may have several. */
dotrt_error *add_collective(struct elaborator *elaborator, const struct statement *statement,
                            const struct request *request, struct value *value);

/* A start gives a tuple: its operands, its result, and any contexts. */
enum {
    PENDING_RESULT = 1
};

static inline bool is_pending(const struct statement *statement) {
    return statement->is_start && statement->op != OP_ALL_REDUCE;
}

/* Puts the result, which is in `value`, into that tuple. */
dotrt_error *make_pending(struct elaborator *elaborator, const struct statement *start,
                          struct value *operands, struct value *value);

/* For a reduce whose reducer is a computation. */
dotrt_error *apply_reducer(struct elaborator *elaborator, const struct link *reduce,
                           const char *name, const int *operands, struct value *value);
