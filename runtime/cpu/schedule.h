/* Prepares a plan for the CPU, and runs its steps on the worker threads. */
#pragma once

#include "runtime/backend.h"
#include "runtime/workers.h"

dotrt_error *cpu_prepare(struct workers *workers, dotrt_device *device,
                         const struct conditions *conditions, struct prepared **prepared);
void cpu_release_prepared(struct prepared *prepared);

dotrt_error *cpu_enqueue(const struct execution *execution, int first, int end, void *stream);

dotrt_error *cpu_run_collective(const struct execution *execution, const struct thunk *step);
