/* Reads from a file or a pipe, and reports truncation. */
#include "ir/data/stream.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/numbers.h"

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

dotrt_error *stream_skip(struct stream *stream, int64_t size) {
    char chunk[16 * 1024];
    struct stat status;

    /* A seek may pass the end of a file without an error. So the seek stops at the end, and the
     * reads below report any truncation. */
    if (fstat(fileno(stream->file), &status) == 0 && S_ISREG(status.st_mode)) {
        int64_t present = max64(0, min64(size, status.st_size - ftello(stream->file)));
        if (fseeko(stream->file, present, SEEK_CUR) != 0)
            return system_error("read");

        stream->position += present;
        size -= present;
    }

    for (; size > 0; size -= (int64_t)sizeof chunk)
        TRY(stream_read(stream, chunk, min64(size, sizeof chunk)));
    return NULL;
}

dotrt_error *stream_expect_end(struct stream *stream) {
    if (fgetc(stream->file) != EOF)
        return INVALID("the file goes on past the %" PRId64 " bytes that its header describes",
                       stream->position);
    return ferror(stream->file) ? system_error("read") : NULL;
}
