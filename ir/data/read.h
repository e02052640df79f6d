/* Fills a set of arrays from files, and tracks which arrays have been filled. */
#pragma once

#include "ir/data/names.h"
#include "ir/data/safetensors.h"

/* An open file. */
struct data_file {
    const char *path;
    struct stream stream;
    struct safetensors contents; /* empty for a .npy file */
    int source;                  /* the index of the caller's path that led to this file */
    bool is_needed;              /* some array takes its values from this file */
};

/* Start with `{.arrays = arrays}`, and call reading_release after any outcome. */
struct reading {
    dotrt_arrays *arrays;
    struct arena scratch;
    LIST(struct data_file *) files;
    const char **origins; /* for each array, the file that fills it, or NULL */
    int first_unfilled;
    LIST(struct claim) nameless; /* the arrays that no key and no file name has matched */
};

/* Reads one whole file of either format, and closes the file. */
dotrt_error *reading_add_file(struct reading *reading, FILE *file);

void reading_release(struct reading *reading);
