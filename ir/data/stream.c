#include "ir/data/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

dotrt_error *system_error(const char *action) {
    int number = errno;
    if (number == ENOMEM)
        return error_out_of_memory();

    char reason[128];
    if (strerror_r(number, reason, sizeof reason) != 0)
        return error_new(DOTRT_IO, "cannot %s: error %d", action, number);
    return error_new(DOTRT_IO, "cannot %s: %s", action, reason);
}

dotrt_error *stream_read(struct stream *stream, void *bytes, size_t size) {
    size_t found = fread(bytes, 1, size, stream->file);
    stream->position += (int64_t)found;

    if (found == size)
        return NULL;
    if (ferror(stream->file))
        return system_error("read");
    if (stream->promised == 0)
        return INVALID("the file is truncated: it ends after %" PRId64 " bytes, within its header",
                       stream->position);
    return INVALID("the file is truncated: it has %" PRId64
                   " bytes, but its header describes %" PRId64,
                   stream->position, stream->promised);
}

dotrt_error *stream_expect_end(struct stream *stream) {
    if (fgetc(stream->file) != EOF)
        return INVALID("the file goes on past the %" PRId64 " bytes that its header describes",
                       stream->position);
    return ferror(stream->file) ? system_error("read") : NULL;
}

dotrt_error *stream_write(FILE *file, const void *bytes, size_t size) {
    return fwrite(bytes, 1, size, file) == size ? NULL : system_error("write");
}
