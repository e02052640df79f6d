/* The one routine that writes files. The files of a call appear whole and together, or not at all,
 * and neither an error nor a signal leaves a temporary file. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/arena.h"

/* How the name of a temporary file starts. Only SIGKILL can leave one behind. */
#define OUTPUT_TEMPORARY_PREFIX ".dotrt-"

/* Where a path leads. */
struct destination {
    const char *target; /* the path with its links followed */
    bool is_stream;     /* a pipe, a device or a descriptor, which is written in place */
    int mode;           /* the permissions of the file that is there already, or -1 */

    /* Equal for all paths to one regular file, hard links included; NULL for a pipe or a device. */
    const char *identity;
};

/* Refuses a path that cannot be written. Creates nothing. */
dotrt_error *output_locate(struct arena *scratch, const char *path,
                           struct destination *destination);

/* The identity of the regular file at this path; NULL if there is none. */
const char *file_identity(struct arena *scratch, const char *path);

/* Writes the content of file `index`. It may be called twice for one file. */
typedef dotrt_error *output_printer(struct arena *scratch, FILE *file, const void *context,
                                    int index);

dotrt_error *outputs_write(const char *const *paths, int count, output_printer *print,
                           const void *context);

/* The same for one file with these bytes. */
dotrt_error *output_write_file(const char *path, const void *bytes, size_t size);

/* The same for a file that only its owner may use. It replaces whatever has that name, even a link.
 */
dotrt_error *output_write_private(const char *path, const void *bytes, size_t size);

dotrt_error *output_bytes(FILE *file, const void *bytes, size_t size);
