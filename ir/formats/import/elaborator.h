/* The declarations that the files of the elaborator share. */
#pragma once

#include "ir/expand/expand.h"
#include "ir/formats/import/elaborate.h"
#include "ir/formats/import/resolve.h"

/* What a statement stands for: one of the program's instructions, or a tuple. */
struct value {
    int instruction; /* -1 for a tuple */
    int count;
    const struct value *elements;

    int depth;
    int size;   /* the nodes in this value's tree, itself and tuples included */
    int offset; /* the node's preorder position, relative to the enclosing tuple */
};

struct elaborator {
    struct arena *scratch;
    const struct module *module;
    dotrt_program *program;
    struct assertions *assertions; /* NULL if checks are not allowed */
    int64_t unrolled; /* the number of statements that reducers and comparators have repeated */
    struct unbounded unbounded;
};

/* One inlined instance of a routine. */
struct frame {
    struct routine *routine;
    bool is_entry;
    const struct value *arguments;
    struct value *values; /* indexed like the routine's links */
    int finished;         /* how many links have been evaluated, in the routine's order */
};

static inline struct value array_value(int instruction) {
    return (struct value){instruction, .size = 1};
}

static inline bool is_tuple(const struct value *value) {
    return value->instruction < 0;
}

/* The tuple refers to `elements`, and does not copy them. */
dotrt_error *make_tuple(struct value *elements, int count, struct value *tuple);

/* Makes a tuple of these instructions if `as_tuple`, and otherwise the value of the first. */
dotrt_error *make_results(struct elaborator *elaborator, const int *instructions, int count,
                          bool as_tuple, struct value *value);

/* Gives each result the emitter's name, with a copy that moves no data, and returns the emitter's
 * error. Several results make a tuple. */
dotrt_error *name_results(struct elaborator *elaborator, struct emitter *to, int *results,
                          int count, struct value *value);

dotrt_error *take_element(const struct value *tuple, int64_t index, struct value *element);

/* Returns true if the shape matches the type. Layouts may differ, and so may dimensions that the
 * type leaves to be inferred. */
bool fits_type(const dotrt_shape *shape, const struct value_type *type);

/* Fails unless a value, which may be a tuple, matches the type. A NULL type matches everything. */
dotrt_error *verify_type(struct elaborator *elaborator, const struct value *value,
                         const struct value_type *type);

/* Gives the statement's metadata to the instructions from `first` on, which the statement added. */
void keep_metadata(dotrt_program *program, struct link *link, int first);

/* Evaluates each statement of the frame. An error includes its source location. */
dotrt_error *run_frame(struct elaborator *elaborator, struct frame *frame);

/* Counts one more instance of the routine against the limit on unrolling. */
dotrt_error *note_repetition(struct elaborator *elaborator, const struct routine *routine);

/* The errors of these three functions include their source location. */
dotrt_error *inline_call(struct elaborator *elaborator, struct routine *callee,
                         const struct value *arguments, struct value *value);
dotrt_error *add_loop(struct elaborator *elaborator, const struct link *link, const char *name,
                      struct value *operands, struct value *value);
dotrt_error *add_conditional(struct elaborator *elaborator, const struct link *link,
                             const char *name, const struct value *operands, struct value *value);

/* Adds a collective that communicates. The request may have several operands. */
dotrt_error *add_collective(struct elaborator *elaborator, const struct statement *statement,
                            const struct request *request, struct value *value);

/* Converts the operands of any reduction or scatter to the types of its reducer's parameters. */
dotrt_error *promote_for_reducer(dotrt_program *program, const struct link *reduce,
                                 const char *name, int *operands);

/* Copies a bitcast's operand, if necessary, into the layout that the text declares for that
 * operand. */
dotrt_error *lay_out_for_bitcast(dotrt_program *program, const struct value_type *from,
                                 const struct value_type *to, const char *name, int *operand);

dotrt_error *add_compound(struct elaborator *elaborator, const struct statement *statement,
                          const char *name, const int *operands, struct value *value);

/* ---- wrappers.c: the tuples that XLA puts around a result ---- */

/* An asynchronous start returns a tuple of its operands, its result and any contexts. This constant
 * is the result's index. */
enum {
    PENDING_RESULT = 1
};

/* Returns the statement's type without the tuple of a start or of a workspace, or NULL if the text
 * gives no type. */
const struct value_type *unwrapped_type(const struct statement *statement);

bool has_wrapper(const struct statement *statement);

/* Replaces the result in `value` with the tuple that XLA puts around that result. */
dotrt_error *wrap_result(struct elaborator *elaborator, const struct statement *statement,
                         struct value *operands, struct value *value);

/* Adds zeros of this type. A NULL type gives an empty tuple. */
dotrt_error *add_zeros(struct elaborator *elaborator, const char *name,
                       const struct value_type *type, struct value *value);
