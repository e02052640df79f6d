/* Moves an array between memory, where the array has any strides, and a file, where the array is
 * dense and each element takes whole bytes. */
#pragma once

#include "base/arena.h"
#include "ir/data/stream.h"
#include "ir/shape.h"

/* How a file stores its elements. A zeroed encoding is what elements_write produces. */
struct encoding {
    bool column_major;
    bool big_endian;
    bool bare_nibbles; /* an s4 element may lack its sign extension, as in ml_dtypes */
};

static inline int64_t elements_file_bytes(const dotrt_shape *shape) {
    return shape_elements(shape) * type_bytes(shape->type);
}

dotrt_error *elements_read(struct arena *scratch, struct stream *stream, struct encoding encoding,
                           const dotrt_shape *shape, void *data);

dotrt_error *elements_write(FILE *file, const dotrt_shape *shape, const void *data);
