/* The .safetensors format: the size of a JSON header, the header, and the tensors that it names. */
#pragma once

#include "ir/data/read.h"

/* The format's own limit. */
enum {
    SAFETENSORS_MAX_HEADER_BYTES = 100 * 1000 * 1000
};

/* `prefix` is the file's first eight bytes. */
bool safetensors_recognizes(const unsigned char *prefix);

/* Reads what follows the prefix. Each tensor must belong to an array that is not yet filled. */
dotrt_error *safetensors_read(struct reading *reading, struct stream *stream,
                              const unsigned char *prefix);

/* An error if the format has no name for some array's type. */
dotrt_error *safetensors_verify_types(const dotrt_arrays *arrays);

/* Names the tensors by position. The types must have been verified. */
dotrt_error *safetensors_write(struct arena *scratch, FILE *file, const dotrt_arrays *arrays);
