/* Tracing, profiling and numerics checks of executions. When all are off, the device's
 * `diagnostics` is NULL and executions bypass this code. */
#pragma once

#include "base/text.h"
#include "runtime/backend.h"

enum {
    DIAGNOSTIC_FLAGS = DOTRT_TRACE | DOTRT_REPRODUCE | DOTRT_PROFILE | DOTRT_NVTX
};

/* ---- options.c ---- */

/* Adds the options that the environment asks for, and a default log callback if they need one. */
dotrt_error *diagnostics_read_options(dotrt_device_options *options);

/* ---- diagnostics.c ---- */

/* Leaves `device->diagnostics` NULL if the options ask for no diagnostics. */
dotrt_error *diagnostics_create(dotrt_device *device);

/* Logs the profile before it frees the diagnostics. */
void diagnostics_release(dotrt_device *device);

/* Enqueues a whole execution, step by step. */
dotrt_error *run_watched(const struct execution *execution, void *stream);

/* ---- descriptions.c ---- */

void describe_call(struct text *text, const struct execution *execution);
void describe_problem(struct text *text, const struct thunk *step);

/* A shell command that times the plan's program with the same options. */
void describe_command(struct text *text, const dotrt_plan *plan, const dotrt_device *device);

/* ---- numerics.c ---- */

/* The state of one execution's numerics check. The caller sets the first two fields. */
struct inspection {
    struct arena *arena;
    const struct execution *execution;

    bool *is_seen;                      /* by buffer */
    struct completed_value **completed; /* by step */
    bool has_warned;
};

void inspection_begin(struct inspection *inspection);

/* For inspect_reads the steps before `index` must have finished, and for inspect_writes that step
 * too. */
dotrt_error *inspect_reads(struct inspection *inspection, int index);
dotrt_error *inspect_writes(struct inspection *inspection, int index);
