/* Times work by the host's clock, around a burst of launches and the wait for them. */
#pragma once

#include "runtime/backend.h"

struct timed_work {
    dotrt_device *device;
    void *stream;
    dotrt_error *(*launch)(const void *context, void *stream);
    const void *context;
};

/* Gives the mean time of `count` launches in a row. Waits for the stream even after an error. */
dotrt_error *time_burst(const struct timed_work *work, int count, double *seconds);

/* How many launches take `burst_seconds`: at least one, and at most `most`. */
dotrt_error *count_launches(const struct timed_work *work, double burst_seconds, int most,
                            int *count);

/* Gives the time of one launch, as the median of a few bursts of about `burst_seconds` each. */
dotrt_error *time_median(const struct timed_work *work, double burst_seconds, double *seconds);

void sort_doubles(double *values, int count);
