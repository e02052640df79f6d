/* The threads of a CPU device: its own, which start at the first need, or the caller's. */
#pragma once

#include "base/error.h"

enum {
    MAX_THREADS = 64 /* OpenBLAS has buffers for only so many callers */
};

struct workers;

typedef void worker_task(void *context, size_t index);

dotrt_error *workers_create(const dotrt_device_options *options, struct workers **workers);

/* The threads that a run can have, the calling one among them. */
int workers_count(const struct workers *workers);

/* Returns when the task has run for each index. If the threads are busy for another caller, or
 * cannot be started, the calling thread runs them all. */
void workers_run(struct workers *workers, worker_task *task, void *context, int count);

void workers_release(struct workers *workers);
