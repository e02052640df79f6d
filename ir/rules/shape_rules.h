/* The verifier: the shape rules that the operation table names. */
#pragma once

#include "ir/ops.h"

shape_rule infer_declared, infer_iota, infer_reduce, infer_custom;
shape_rule infer_dot, infer_scaled_dot, infer_ragged_dot, infer_triangular_solve;
shape_rule infer_copy, infer_transpose, infer_reshape, infer_broadcast, infer_slice, infer_reverse;
shape_rule infer_concatenate, infer_pad;
shape_rule infer_gather, infer_dynamic_slice, infer_dynamic_update_slice, infer_argmax;
shape_rule infer_scatter, infer_cumulative, infer_argsort;
shape_rule infer_loop, infer_loop_result, infer_case;
shape_rule infer_grouped, infer_permute, infer_id;
shape_rule infer_same, infer_real_part, infer_predicate, infer_complex, infer_compare, infer_select;
shape_rule infer_clamp, infer_convert, infer_bitcast_convert, infer_reduce_precision;

/* Checks that the list names dimensions of the shape that are not yet `listed`, and marks those
 * dimensions. */
dotrt_error *verify_dimensions(struct int_list list, const char *list_name,
                               const dotrt_shape *shape, bool *listed);

/* Appends the sizes of the dimensions that are not `listed` to `dims`. Returns the new rank. */
int append_unlisted(const dotrt_shape *shape, const bool *listed, int64_t *dims, int rank);

dotrt_error *verify_one_dimension(struct int_list dimensions, const dotrt_shape *shape);
dotrt_error *verify_entry_count(int count, const char *list_name, const dotrt_shape *shape);

/* Fails unless the reducer's elementwise operation takes this type. */
dotrt_error *verify_reduced_type(enum op op, dotrt_type type);

/* Fails if no shape is declared. The rules that cannot infer a shape call this function. */
dotrt_error *require_declared(const struct signature *signature);
