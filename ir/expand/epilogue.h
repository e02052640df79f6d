/* What follows a product in a GEMM, written as instructions. The planner folds what it can back in.
 */
#pragma once

#include "ir/expand/expand.h"

struct epilogue_writer {
    struct emitter to;
    dotrt_shape
        accumulator; /* the result's dimensions, in the type that everything is computed in */
};

/* Refuses a factor that sums of this type cannot have. It may be NULL. */
dotrt_error *verify_factor(const dotrt_scalar *factor, const char *name, dotrt_type type);

/* In the type of the sums, and repeated as in NumPy: the last dimensions line up. */
int emit_broadcast_operand(struct epilogue_writer *writer, int value);

/* The term times a factor. As in BLAS, one of zero leaves no term, which is -1. */
int emit_times(struct epilogue_writer *writer, int term, dotrt_scalar factor);

/* Zeros if the scalar instruction is zero, and else the value. */
int emit_unless_zero(struct epilogue_writer *writer, int value, int scalar);

/* Like emit_times for an optional factor, whose place a parameter takes unless that is -1. */
int emit_factored(struct epilogue_writer *writer, int term, const dotrt_scalar *factor,
                  int parameter);

/* Either may be -1. */
int emit_added(struct epilogue_writer *writer, int sum, int term);

int emit_activation(struct epilogue_writer *writer, dotrt_activation activation, int x);
