/* Runs programs on the CPU, and on a GPU if there is one. */
#pragma once

#include "tests/formats/support.h"

enum {
    MOST_RESULTS = 3,
    MOST_ELEMENTS = 32,
};

/* The elements of each result, in row-major order. */
struct results {
    int count;
    int sizes[MOST_RESULTS];
    double elements[MOST_RESULTS][MOST_ELEMENTS];
};

struct run {
    const char *text;
    dotrt_size size; /* of a named dimension; optional */
    double (*element)(int parameter, int position);
    void (*judge)(const struct run *run, const struct results *results);
    const void *expected; /* for the judge */
};

void run_everywhere(const struct run *run);
