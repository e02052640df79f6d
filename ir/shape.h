/* Shapes. Strides are the only layout: a minor-to-major order is just one way to give the
 * strides. */
#pragma once

#include "base/error.h"
#include "ir/types.h"

enum {
    MAX_RANK = DOTRT_MAX_RANK
};

/* This limit is far above any memory, and low enough that sums of byte offsets cannot overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 48)

/* Makes a row-major shape. Fails if the rank or a size is negative or too large. */
dotrt_error *shape_make(dotrt_type type, int rank, const int64_t *dims, dotrt_shape *shape);

/* Checks every field of a shape that came from outside the library. */
dotrt_error *shape_verify(const dotrt_shape *shape);

/* Like shape_verify, but also catches a caller's struct whose rank or strides were left at zero. */
dotrt_error *shape_verify_filled_in(const dotrt_shape *shape);

/* Gives the shape dense strides. Fails unless the order lists each dimension once. */
dotrt_error *shape_set_layout(dotrt_shape *shape, const int64_t *minor_to_major, int count);

/* Lists the dimensions by rising stride. */
void shape_minor_to_major(const dotrt_shape *shape, int64_t *minor_to_major);

/* Returns a row-major shape with the same type and dimensions. */
dotrt_shape shape_row_major(const dotrt_shape *shape);

int64_t shape_elements(const dotrt_shape *shape);

/* Returns the number of elements from the first to the last in memory, gaps included. */
int64_t shape_span(const dotrt_shape *shape);

bool shape_is_row_major(const dotrt_shape *shape);

/* Returns true if some minor-to-major order gives these strides. */
bool shape_is_dense(const dotrt_shape *shape);

/* Returns true unless each stride steps over everything that the smaller strides reach. */
bool shape_may_overlap(const dotrt_shape *shape);

bool shape_same_dims(const dotrt_shape *a, const dotrt_shape *b);

/* Returns true if the types and dimensions are equal, and so are the strides wherever they
 * matter. */
bool shape_same_layout(const dotrt_shape *a, const dotrt_shape *b);

/* An index has a coordinate for each dimension. A position counts elements in row-major order. */
int64_t shape_position(const dotrt_shape *shape, const int64_t *index);
void shape_index(const dotrt_shape *shape, int64_t position, int64_t *index);

/* Returns the offset, in elements, of the element at this index. */
int64_t shape_offset_at(const dotrt_shape *shape, const int64_t *index);

/* Returns the offset, in elements, of the element at this row-major position. */
int64_t shape_offset(const dotrt_shape *shape, int64_t position);

/* For messages: `shape_text(shape).string` is "f32[8,4]", followed by a layout such as "{0,1}"
 * unless the shape is row-major. */
struct shape_text {
    char string[600];
};

struct shape_text shape_text(const dotrt_shape *shape);

/* Formats the index of a row-major position, as "[3,0]". */
struct shape_text shape_index_text(const dotrt_shape *shape, int64_t position);
