/* A view says where each element of a value lies in a buffer. Transposes, broadcasts, slices and
 * reshapes change the view and move nothing. A dimension is a run of axes, major first: usually
 * one, none if its size is 1, and several if a reshape merged axes that are apart in memory. */
#pragma once

#include "ir/attributes.h"
#include "ir/shape.h"

enum {
    INDEX_BUFFER = -1, /* not memory: each element is its own offset, which makes an iota a view */
    ON_CHIP_BUFFER = -2, /* holds what the members of one kernel pass to each other */
};

struct axis {
    int64_t extent, stride; /* in elements; stride 0 broadcasts, and a negative one reverses */
};

/* Of a value that is not empty. */
struct view {
    int buffer;
    dotrt_type type; /* as stored */
    int64_t offset;
    int rank;
    int first_axis[MAX_RANK + 1]; /* dimension d is the axes from [d] up to [d + 1] */
    struct axis axes[MAX_RANK];
};

struct view view_of_shape(int buffer, const dotrt_shape *shape);

int64_t view_size(const struct view *view, int dimension);

/* The stride of the dimension's innermost axis; 0 if it has none. */
int64_t view_stride(const struct view *view, int dimension);

/* The offset in the buffer of the element at this row-major position. */
int64_t view_offset(const struct view *view, int64_t position);

/* True if no dimension has more than one axis. Any slice or broadcast of it is a view. */
bool view_is_simple(const struct view *view);

bool view_is_row_major(const struct view *view);
bool view_equal(const struct view *a, const struct view *b);

/* Dimension d of the result is dimension order[d] of the view. */
struct view view_transpose(const struct view *view, const int64_t *order);
struct view view_reverse(const struct view *view, struct int_list dimensions);

/* These return false if strides cannot express the result. `result` may be `view`. */
bool view_reshape(const struct view *view, const dotrt_shape *shape, struct view *result);
bool view_broadcast(const struct view *view, const dotrt_shape *shape, struct int_list places,
                    struct view *result);
bool view_slice(const struct view *view, int dimension, int64_t start, int64_t count, int64_t step,
                struct view *result);
