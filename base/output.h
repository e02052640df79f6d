/* Atomic file output, through which the library writes every file. The files of one call appear
 * whole and together, or not at all. Neither an error nor a signal leaves a temporary file
 * behind. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/arena.h"

/* The prefix of a temporary file's name. Only SIGKILL can leave such a file behind. */
#define OUTPUT_TEMPORARY_PREFIX ".dotrt-"

/* An output path, resolved. */
struct destination {
    const char *target; /* the path with its links followed */
    bool is_stream;     /* a pipe, a device or a descriptor, which is written in place */
    int mode;           /* the permissions of the existing file, or -1 if there is none */

    /* A key that is equal for all paths to one regular file, hard links included. The key is NULL
     * for a pipe or a device. */
    const char *identity;
};

/* Refuses a path that cannot be written. Creates nothing. */
dotrt_error *output_locate(struct arena *scratch, const char *path,
                           struct destination *destination);

/* Returns the identity of the regular file at this path, or NULL if there is no such file. */
const char *file_identity(struct arena *scratch, const char *path);

/* Writes the content of file `index`. A printer may be called twice for the same file. */
typedef dotrt_error *output_printer(struct arena *scratch, FILE *file, const void *context,
                                    int index);

dotrt_error *outputs_write(const char *const *paths, int count, output_printer *print,
                           const void *context);

/* Writes one file atomically. */
dotrt_error *output_write_file(const char *path, const void *bytes, size_t size);

/* Writes one file that only its owner may read. The file replaces whatever has that name, even a
 * link. */
dotrt_error *output_write_private(const char *path, const void *bytes, size_t size);

dotrt_error *output_bytes(FILE *file, const void *bytes, size_t size);
