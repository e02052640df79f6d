/* Checked reads. No function here needs to seek, so a pipe works as well as a file. */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct stream {
    FILE *file;
    int64_t position; /* the bytes read so far */
    int64_t promised; /* the file's size according to its header; 0 until the header is read */
};

/* Fails if fewer than `size` bytes remain. */
dotrt_error *stream_read(struct stream *stream, void *bytes, size_t size);

/* Skips `size` bytes, and fails if fewer remain. */
dotrt_error *stream_skip(struct stream *stream, int64_t size);

/* Fails unless the file ends here. */
dotrt_error *stream_expect_end(struct stream *stream);
