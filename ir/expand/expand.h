/* Expansions, which write an operation in terms of other operations, and the emitter that they
 * use. */
#pragma once

#include "ir/dynamic/symbolic.h"

/* Each expansion appends its instructions, and gives the last instruction the request's name and
 * shape. */
dotrt_error *expand_einsum(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_semiring(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_argmax(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_sort(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_bitcast(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_dimension_size(dotrt_program *program, const struct request *request,
                                   int *value);
dotrt_error *expand_dynamic(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_assertion(dotrt_program *program, const struct request *request, int *value);

/* The custom call with which jax.export states what it assumes of the sizes. */
bool is_shape_assertion(const char *target);

/* These functions give the dimensions that expand_einsum and expand_dynamic produce. */
dotrt_error *einsum_dims(const dotrt_program *program, const struct request *request,
                         struct sym_dims *dims);
dotrt_error *dynamic_op_dims(const dotrt_program *program, const struct request *request,
                             struct sym_dims *dims);

/* Appends instructions to a program. After a failure the emitter keeps the first error and appends
 * nothing more, so a formula can be written without a check at each step. */
struct emitter {
    dotrt_program *program;
    const char *name; /* an unnamed instruction is called "<name>.<operation>" */
    dotrt_error *error;
};

int emit(struct emitter *emitter, struct request request);
int emit_unary(struct emitter *emitter, enum op op, int operand);
int emit_binary(struct emitter *emitter, enum op op, int lhs, int rhs);
int emit_select(struct emitter *emitter, int predicate, int on_true, int on_false);

/* Like emit, with a row-major shape of this type and these dimensions. */
int emit_shaped(struct emitter *emitter, struct request request, dotrt_type type,
                const struct sym_dims *dims);

/* Like emit and emit_convert, but the instruction is recorded for specialization, as the readers
 * need. `varies` has a bit for each dimension of the request's shape that is inferred from the
 * operands. */
int declare_part(struct emitter *emitter, struct request request, unsigned varies);
int declare_convert(struct emitter *emitter, int operand, dotrt_type type);

/* Emits a constant with the type and the fixed dimensions of `shape`, and every element equal to
 * `value`. */
int emit_splat(struct emitter *emitter, const dotrt_shape *shape, double value);

/* Like emit_splat, for an element that already has the shape's type. */
int emit_filled(struct emitter *emitter, const dotrt_shape *shape, struct scalar element);

/* Like emit_filled and emit_splat, with dimensions that may be symbolic. */
int emit_filled_dims(struct emitter *emitter, dotrt_type type, const struct sym_dims *dims,
                     struct scalar element);
int emit_splat_like(struct emitter *emitter, int like, double value);

/* These functions return the operand itself if they would change nothing. */
int emit_convert(struct emitter *emitter, int operand, dotrt_type type);
int emit_transpose(struct emitter *emitter, int operand, const int64_t *order);
int emit_reshape(struct emitter *emitter, int operand, int rank, const int64_t *dims);
int emit_reshape_dims(struct emitter *emitter, int operand, const struct sym_dims *dims);

/* Broadcasts the operand to these dimensions. Operand dimension d goes to places[d]. */
int emit_broadcast(struct emitter *emitter, int operand, const struct sym_dims *dims,
                   const int64_t *places);

/* Slices or zero-pads the end of each dimension, to give the operand these dimensions. */
int emit_resize(struct emitter *emitter, int operand, const struct sym_dims *dims);

/* Slices one dimension, and keeps the others whole. `name` is optional. */
int emit_slice(struct emitter *emitter, const char *name, int operand, int dimension, symint start,
               symint limit, symint stride);

/* These reduce the listed dimensions, starting from zero. */
int emit_reduce(struct emitter *emitter, enum reducer reducer, int operand,
                struct int_list dimensions);
int emit_sum(struct emitter *emitter, int operand, struct int_list dimensions);
