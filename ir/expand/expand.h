/* Operations that the builder writes in terms of others. */
#pragma once

#include "ir/program.h"

/* Each appends the instructions, and gives the last one the request's name and shape. */
dotrt_error *expand_einsum(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_semiring(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_argmax(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_bitcast(dotrt_program *program, const struct request *request, int *value);
dotrt_error *expand_dimension_size(dotrt_program *program, const struct request *request,
                                   int *value);
dotrt_error *expand_dynamic(dotrt_program *program, const struct request *request, int *value);

/* The row-major shapes that those give, in the type of the first operand. */
dotrt_error *einsum_shape(const dotrt_program *program, const struct request *request,
                          dotrt_shape *shape);
dotrt_error *dynamic_shape(const dotrt_program *program, const struct request *request,
                           dotrt_shape *shape);

/* Appends the parts of an expansion. After a failure it keeps the first error and appends nothing
 * more, so a formula can be written without a check on each step. */
struct emitter {
    dotrt_program *program;
    const char *name; /* a part with no name of its own gets this and its operation's */
    dotrt_error *error;
};

int emit(struct emitter *emitter, struct request request);
int emit_unary(struct emitter *emitter, enum op op, int operand);
int emit_binary(struct emitter *emitter, enum op op, int lhs, int rhs);
int emit_select(struct emitter *emitter, int predicate, int on_true, int on_false);

/* These two are for a reader, whose parts are built again at each size of a named dimension.
 * `varies` has a bit for each dimension of the request's shape that follows its operands. */
int declare_part(struct emitter *emitter, struct request request, unsigned varies);
int declare_convert(struct emitter *emitter, int operand, dotrt_type type);

/* A constant with the type and dimensions of `shape`, and every element equal to `value`. */
int emit_splat(struct emitter *emitter, const dotrt_shape *shape, double value);

/* The same for a value of the shape's own type. */
int emit_filled(struct emitter *emitter, const dotrt_shape *shape, struct scalar element);

/* These return the operand itself if they would change nothing. */
int emit_convert(struct emitter *emitter, int operand, dotrt_type type);
int emit_transpose(struct emitter *emitter, int operand, const int64_t *order);
int emit_reshape(struct emitter *emitter, int operand, int rank, const int64_t *dims);

/* Cuts each dimension to this size at its end, or fills it up with zeros. */
int emit_resize(struct emitter *emitter, int operand, const int64_t *dims);

/* Sums over the listed dimensions. */
int emit_sum(struct emitter *emitter, int operand, struct int_list dimensions);
