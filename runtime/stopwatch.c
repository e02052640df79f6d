/* Times bursts of launches on the host's clock. */
#include "runtime/stopwatch.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"

enum {
    BURSTS = 5,
    LONGEST_BURST = 1000,
};

dotrt_error *time_burst(const struct timed_work *work, int count, double *seconds) {
    double start = clock_seconds();
    dotrt_error *error = NULL;

    for (int i = 0; !error && i < count; i++)
        error = work->launch(work->context, work->stream);

    error = error_first(error, dotrt_device_wait(work->device, work->stream));
    *seconds = (clock_seconds() - start) / count;
    return error;
}

/* The first launch pays for preparing, loading or uploading, so only the second launch is used. */
dotrt_error *count_launches(const struct timed_work *work, double burst_seconds, int most,
                            int *count) {
    double seconds = 0;
    TRY(time_burst(work, 1, &seconds));
    TRY(time_burst(work, 1, &seconds));

    *count = (int)fmin(ceil(burst_seconds / seconds), most);
    return NULL;
}

dotrt_error *time_median(const struct timed_work *work, double burst_seconds, double *seconds) {
    int count = 1;
    double times[BURSTS];

    TRY(count_launches(work, burst_seconds, LONGEST_BURST, &count));
    for (int i = 0; i < BURSTS; i++)
        TRY(time_burst(work, count, &times[i]));

    sort_doubles(times, BURSTS);
    *seconds = times[BURSTS / 2];
    return NULL;
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void sort_doubles(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
}
