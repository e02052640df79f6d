/* Fills a set of arrays from files, and keeps track of which ones have their values. */
#pragma once

#include "ir/data/arrays.h"
#include "ir/data/stream.h"

/* The first bytes of a file, which tell the formats apart. */
enum {
    PREFIX_BYTES = 8
};

/* Start with `{.arrays = arrays}`, and release the scratch arena at the end. */
struct reading {
    dotrt_arrays *arrays;
    struct arena scratch;
    struct table names; /* of the arrays */
    bool *filled;
    int first_unfilled;
};

/* Reads one whole file of either format. */
dotrt_error *reading_add_file(struct reading *reading, FILE *file);
