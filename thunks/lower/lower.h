/* The state and the helpers of lowering, the pass that turns each instruction into a view or into
 * thunks. lower.c walks the program, and the other files each lower one family of operations. */
#pragma once

#include "thunks/passes.h"

struct lowering {
    dotrt_plan *plan;
    struct arena *arena; /* the plan's */
    const dotrt_program *program;
    int forced_algorithm;              /* for the dots that pin none */
    struct view *views;                /* by instruction: where to read its value */
    const struct view **outputs;       /* by instruction: where it writes; preset for a result */
    LIST(const struct thunk *) orders; /* the sorts of scatters' rows so far */

    /* The instruction being lowered. */
    int value;
    const struct instruction *instruction;
    const char *name;
};

static inline struct view *operand_view(const struct lowering *lowering, int operand) {
    return &lowering->views[lowering->instruction->operands[operand]];
}

static inline const dotrt_shape *operand_shape(const struct lowering *lowering, int operand) {
    return program_shape(lowering->program, lowering->instruction->operands[operand]);
}

/* The symbolic shape of a value, of an operand and of the current instruction, made row-major. */
static inline struct sym_shape value_layout(const struct lowering *lowering, int value) {
    return sym_shape_row_major(sym_shape_of(program_at(lowering->program, value)));
}

static inline struct sym_shape operand_layout(const struct lowering *lowering, int operand) {
    return value_layout(lowering, lowering->instruction->operands[operand]);
}

static inline struct sym_shape own_layout(const struct lowering *lowering) {
    return value_layout(lowering, lowering->value);
}

/* Makes an instruction the current one. */
void focus_on(struct lowering *lowering, int value);

/* These make a thunk for the current instruction, and append a thunk to the root sequence. */
struct thunk *begin_thunk(struct lowering *lowering, enum thunk_kind kind);
void append_thunk(struct lowering *lowering, struct thunk *thunk);

/* Returns the type in which a temporary holds a value: an 8-bit type for a 4-bit one, since threads
 * cannot write halves of a byte. */
dotrt_type temporary_type(dotrt_type type);

/* Returns a view of a new buffer in this layout, with the layout's temporary_type. */
struct view new_temporary(struct lowering *lowering, const struct sym_shape *layout);

/* Sets and returns the current instruction's view: the program's result if the instruction writes
 * one directly, or else a new buffer in this layout. */
struct view output_view(struct lowering *lowering, const struct sym_shape *layout);

/* Appends the node that reads an access: a load, or a constant if the access reads one literal. */
int load_node(struct lowering *lowering, struct thunk *thunk, int access, dotrt_type type);

/* Copies a value of `type`, and converts it if `to` has another type. */
void emit_copy(struct lowering *lowering, const struct view *from, dotrt_type type,
               const struct view *to, const char *reason);

/* Fills a view with the one element of `scalar`, or with zeros if that is NULL. */
void emit_fill(struct lowering *lowering, const struct view *scalar, dotrt_type type,
               const struct view *to);

/* Replaces the current value, which was computed in its temporary's wider type, by a copy that is
 * rounded to the value's own type. */
void round_result(struct lowering *lowering);

/* Copies a value of `type` into a new buffer in this layout. */
struct view emit_to_layout(struct lowering *lowering, const struct view *from, dotrt_type type,
                           const struct sym_shape *layout, const char *reason);

/* True if the view is of memory that holds `type` in row-major order. */
bool is_dense_as(const struct view *view, dotrt_type type);

/* Replaces an operand's view with that of a row-major copy. */
void make_operand_row_major(struct lowering *lowering, int operand, const char *reason);

/* Returns the operand as whole bytes in memory, with one stride for each dimension. */
const struct view *plain_operand(struct lowering *lowering, int operand);

/* Packs a 4-bit value two elements to a byte, in the dense layout `shape`, into `buffer`. */
void emit_packed_nibbles(struct lowering *lowering, const struct view *from,
                         const struct sym_shape *shape, int buffer);

/* Each of these lowers the current instruction, which is not empty, and sets its view. */
void lower_view(struct lowering *lowering);
void lower_bitcast_convert(struct lowering *lowering);
void lower_concatenate(struct lowering *lowering);
void lower_pad(struct lowering *lowering);
void lower_gather(struct lowering *lowering);
void lower_dynamic_slice(struct lowering *lowering);
void lower_dynamic_update(struct lowering *lowering);
void lower_scatter(struct lowering *lowering);
void lower_cumulative(struct lowering *lowering);
void lower_argsort(struct lowering *lowering);
void lower_elementwise(struct lowering *lowering);
void lower_reduce(struct lowering *lowering);
void lower_solve(struct lowering *lowering);
void lower_dot(struct lowering *lowering);
void lower_mxfp8_dot(struct lowering *lowering);
void lower_collective(struct lowering *lowering);

/* Sets the views of all the call's results. Unlike the others, this also runs for an empty
 * shape. */
void lower_custom_call(struct lowering *lowering);
