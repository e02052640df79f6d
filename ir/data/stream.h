/* Checked reads. Nothing here needs to seek, so a pipe is as good as a file. */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct stream {
    FILE *file;
    int64_t position; /* the bytes read so far */
    int64_t promised; /* the size that the header gives the file; 0 until that is known */
};

/* An error unless there are that many bytes. */
dotrt_error *stream_read(struct stream *stream, void *bytes, size_t size);

/* The same, but it keeps none of them. */
dotrt_error *stream_skip(struct stream *stream, int64_t size);

/* An error unless the file ends here. */
dotrt_error *stream_expect_end(struct stream *stream);
