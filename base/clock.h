/* A monotonic clock. */
#pragma once

#include <time.h>

/* Returns the seconds since an arbitrary fixed moment. */
static inline double clock_seconds(void) {
    struct timespec time = {0};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
