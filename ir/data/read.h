/* Fills a set of arrays from files, and keeps track of which ones have their values. */
#pragma once

#include "ir/data/names.h"
#include "ir/data/safetensors.h"

/* An open file. */
struct data_file {
    const char *path;
    struct stream stream;
    struct safetensors contents; /* if it has that format */
    int source;                  /* which of the caller's paths led to it */
    bool is_needed;              /* some array takes its value from it */
};

/* Start with `{.arrays = arrays}`, and release it after any outcome. */
struct reading {
    dotrt_arrays *arrays;
    struct arena scratch;
    LIST(struct data_file *) files;
    const char **origins; /* for each array, the file that gives its value; NULL while none does */
    int first_unfilled;
    LIST(struct claim) nameless; /* the arrays that no key and no file's name has been found for */
};

/* Reads one whole file of either format, and closes it. */
dotrt_error *reading_add_file(struct reading *reading, FILE *file);

void reading_release(struct reading *reading);
