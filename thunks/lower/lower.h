/* What the parts of lowering share. */
#pragma once

#include "thunks/passes.h"

struct lowering {
    dotrt_plan *plan;
    struct arena *arena; /* the plan's */
    const dotrt_program *program;
    int forced_algorithm; /* for the dots that pin none */
    struct view *views;
    const struct view **outputs; /* where each instruction writes; a result's is set beforehand */

    /* The instruction being lowered. */
    int value;
    const struct instruction *instruction;
    const char *name;
    bool varies; /* it or an operand has a named dimension */
};

static inline struct view *operand_view(const struct lowering *lowering, int operand) {
    return &lowering->views[lowering->instruction->operands[operand]];
}

static inline const dotrt_shape *operand_shape(const struct lowering *lowering, int operand) {
    return program_shape(lowering->program, lowering->instruction->operands[operand]);
}

/* Makes an instruction the current one. */
void focus_on(struct lowering *lowering, int value);

/* A thunk for the current instruction, and its place at the end of the root sequence. */
struct thunk *begin_thunk(struct lowering *lowering, enum thunk_kind kind);
void append_thunk(struct lowering *lowering, struct thunk *thunk);

/* A new buffer in this layout. It holds a 4-bit type one element to a byte. */
struct view new_temporary(struct lowering *lowering, const dotrt_shape *layout);

/* Gives the current instruction its view: of its result, or of a new buffer in this layout. */
struct view output_view(struct lowering *lowering, const dotrt_shape *layout);

/* The node that reads an access: a load, or a constant if it always reads the same literal. */
int load_node(struct lowering *lowering, struct thunk *thunk, int access, dotrt_type type);

/* Copies a value of `type`, converting it if `to` holds another. */
void emit_copy(struct lowering *lowering, const struct view *from, dotrt_type type,
               const struct view *to, const char *reason);

/* Fills a view with the one element of `scalar`, or with zeros if that is NULL. */
void emit_fill(struct lowering *lowering, const struct view *scalar, dotrt_type type,
               const struct view *to);

/* A row-major copy, in `shape`'s type, of a value of `type`. */
struct view emit_row_major(struct lowering *lowering, const struct view *from, dotrt_type type,
                           const dotrt_shape *shape, const char *reason);

/* True if the view is of memory that holds `type` in row-major order. */
bool is_dense_as(const struct view *view, dotrt_type type);

/* Replaces an operand's view with that of a row-major copy. */
void make_operand_row_major(struct lowering *lowering, int operand, const char *reason);

/* Packs a 4-bit value two elements to a byte, in the dense layout `shape`, into `buffer`. */
void emit_packed_nibbles(struct lowering *lowering, const struct view *from,
                         const dotrt_shape *shape, int buffer);

/* Each of these lowers the current instruction, which is not empty, and sets its view. */
void lower_view(struct lowering *lowering);
void lower_bitcast_convert(struct lowering *lowering);
void lower_concatenate(struct lowering *lowering);
void lower_pad(struct lowering *lowering);
void lower_gather(struct lowering *lowering);
void lower_dynamic_slice(struct lowering *lowering);
void lower_dynamic_update(struct lowering *lowering);
void lower_elementwise(struct lowering *lowering);
void lower_reduce(struct lowering *lowering);
void lower_solve(struct lowering *lowering);
void lower_dot(struct lowering *lowering);
void lower_collective(struct lowering *lowering);

/* Sets the views of all its results. The call itself may be empty. */
void lower_custom_call(struct lowering *lowering);
