/* Watching executions. A device that watches nothing has no `diagnostics`, and never comes here. */
#pragma once

#include "base/text.h"
#include "runtime/backend.h"

enum {
    DIAGNOSTIC_FLAGS = DOTRT_TRACE | DOTRT_REPRODUCE | DOTRT_PROFILE | DOTRT_NVTX
};

/* ---- options.c ---- */

/* Adds what the environment asks for, and a log if one is needed. */
dotrt_error *diagnostics_read_options(dotrt_device_options *options);

/* ---- diagnostics.c ---- */

/* Leaves the device without, if its options ask for none. */
dotrt_error *diagnostics_create(dotrt_device *device);

/* Reports the profile. */
void diagnostics_release(dotrt_device *device);

/* Enqueues a whole execution, step by step. */
dotrt_error *run_watched(const struct execution *execution, void *stream);

/* ---- descriptions.c ---- */

void describe_call(struct text *text, const struct execution *execution);
void describe_problem(struct text *text, const struct thunk *step);

/* A shell command that times the plan's program with the same options. */
void describe_command(struct text *text, const dotrt_plan *plan, const dotrt_device *device);

/* ---- numerics.c ---- */

/* The state of one execution's check. Start with the first two fields. */
struct inspection {
    struct arena *arena;
    const struct execution *execution;

    bool *is_seen;                 /* by buffer */
    int *first_after, *next_after; /* for each step, a chain of the values that it completes */
    bool has_warned;
};

void inspection_begin(struct inspection *inspection);

/* The steps before it, or up to it, must have finished. */
dotrt_error *inspect_reads(struct inspection *inspection, int index);
dotrt_error *inspect_writes(struct inspection *inspection, int index);
