/* Output files that appear together or not at all: each is written under a temporary name, and
 * renamed once all of them are complete. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

struct output {
    const char *path;      /* as the caller gave it */
    bool direct;           /* a pipe, a device or a descriptor, which no rename may replace */
    const char *target;    /* the path with its links followed */
    int mode;              /* the permissions of the file that is there already, or -1 */
    const char *temporary; /* while that file exists */
    const char *backup;    /* a second name for the earlier file, while it may have to return */
    FILE *file;
};

/* Finds out what the path names. Creates nothing. */
dotrt_error *output_locate(struct arena *scratch, const char *path, struct output *output);

dotrt_error *output_open(struct arena *scratch, struct output *output);
dotrt_error *output_close(struct output *output);

/* Gives every closed output its name. After a failure, the earlier files are back in place. */
dotrt_error *outputs_publish(struct arena *scratch, struct output *outputs, int count);

/* All of that for one file with these bytes. */
dotrt_error *output_write_file(const char *path, const void *bytes, size_t size);

/* Closes and removes what is left over, whether or not the output was published. */
void output_clean_up(struct output *output);
