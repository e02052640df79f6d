/* The threads that run a CPU device's steps, or compile a GPU's kernels: dotrt's own pool, which
 * starts on first use, or the caller's pool. */
#pragma once

#include "base/error.h"

enum {
    MAX_THREADS = 64 /* OpenBLAS has buffers for only so many callers */
};

struct workers;

typedef void worker_task(void *context, size_t index);

/* The pool has as many threads as the options ask for, but no more than `most`. */
dotrt_error *workers_create(const dotrt_device_options *options, int most,
                            struct workers **workers);

/* The number of threads that a run can use, including the calling thread. */
int workers_count(const struct workers *workers);

/* Returns when the task has run for each index. If the pool is busy for another caller, or cannot
 * be started, the calling thread runs every index. */
void workers_run(struct workers *workers, worker_task *task, void *context, int count);

void workers_release(struct workers *workers);
