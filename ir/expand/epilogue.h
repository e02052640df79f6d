/* Writes a GEMM's epilogue as ordinary instructions, for the entry points that take a whole GEMM.
 * The planner later fuses what it can back into the GEMM. */
#pragma once

#include "ir/expand/expand.h"

struct epilogue_writer {
    struct emitter to;
    dotrt_shape accumulator; /* the result's dimensions, in the accumulator type */
};

/* Refuses an alpha or a beta that this accumulator type cannot represent. `factor` may be NULL. */
dotrt_error *verify_factor(const dotrt_scalar *factor, const char *name, dotrt_type type);

/* Converts the value to the accumulator type, and broadcasts it as NumPy does: the last dimensions
 * line up. */
int emit_broadcast_operand(struct epilogue_writer *writer, int value);

/* Multiplies the term by a constant. As in BLAS, a factor of zero removes the term, and the result
 * is then -1. */
int emit_times(struct epilogue_writer *writer, int term, dotrt_scalar factor);

/* Emits `scalar == 0 ? 0 : value`, where `scalar` is an instruction. */
int emit_unless_zero(struct epilogue_writer *writer, int value, int scalar);

/* Multiplies the term by the scalar instruction `parameter`. If `parameter` is -1, multiplies by
 * the optional constant `factor`, as emit_times does. */
int emit_factored(struct epilogue_writer *writer, int term, const dotrt_scalar *factor,
                  int parameter);

/* Adds two terms, either of which may be -1 for absent. */
int emit_added(struct epilogue_writer *writer, int sum, int term);

int emit_activation(struct epilogue_writer *writer, dotrt_activation activation, int x);
