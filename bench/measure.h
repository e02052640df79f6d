/* What the benchmarks in C share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "dotrt.h"

static inline void check(dotrt_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", dotrt_error_message(error));
        exit(2);
    }
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the values. */
static inline double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return values[count / 2];
}
