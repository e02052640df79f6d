/* What the parts of elaboration share. */
#pragma once

#include "ir/formats/import/elaborate.h"
#include "ir/formats/import/resolve.h"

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

/* One inlined instance of a routine. */
struct frame {
    struct routine *routine;
    bool is_entry;
    const struct value *arguments;
    struct value *values; /* by link */
    int finished;         /* links, in the routine's order */
};

static inline struct value array_value(int instruction) {
    return (struct value){instruction, .size = 1};
}

static inline bool is_tuple(const struct value *value) {
    return value->instruction < 0;
}

/* It keeps the elements. */
dotrt_error *make_tuple(struct value *elements, int count, struct value *tuple);

dotrt_error *take_element(const struct value *tuple, int64_t index, struct value *element);

/* Layouts may differ, and so may dimensions that the type leaves to be inferred. */
bool fits_type(const dotrt_shape *shape, const struct value_type *type);

/* The same for a value, which may be a tuple. The type may be NULL. */
dotrt_error *verify_type(struct elaborator *elaborator, const struct value *value,
                         const struct value_type *type);

/* Gives each link its value. The error says where it arose. */
dotrt_error *run_frame(struct elaborator *elaborator, struct frame *frame);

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

/* For a reduce whose reducer is a computation. */
dotrt_error *apply_reducer(struct elaborator *elaborator, const struct link *reduce,
                           const char *name, const int *operands, struct value *value);

/* Converts the operands of any reduction to the types of its reducer's parameters. */
dotrt_error *promote_for_reducer(dotrt_program *program, const struct link *reduce,
                                 const char *name, int *operands);

/* Gives a bitcast its operand in the layout that the text gives that operand. */
dotrt_error *lay_out_for_bitcast(dotrt_program *program, const struct value_type *from,
                                 const struct value_type *to, const char *name, int *operand);

dotrt_error *add_compound(struct elaborator *elaborator, const struct statement *statement,
                          const char *name, const int *operands, struct value *value);

/* ---- wrappers.c: the tuples that XLA puts around a result ---- */

/* A start gives a tuple: its operands, its result, and any contexts. */
enum {
    PENDING_RESULT = 1
};

/* The statement's type, without any such tuple. NULL if the text gives none. */
const struct value_type *unwrapped_type(const struct statement *statement);

bool has_wrapper(const struct statement *statement);

/* Puts the result, which is in `value`, into that tuple. */
dotrt_error *wrap_result(struct elaborator *elaborator, const struct statement *statement,
                         struct value *operands, struct value *value);

/* No type gives an empty tuple. */
dotrt_error *add_zeros(struct elaborator *elaborator, const char *name,
                       const struct value_type *type, struct value *value);
