/* One execution through the public interface, on buffers that start poisoned and have guard bytes
 * on both sides. Set the first fields, and release the trial after any outcome. */
#pragma once

#include "base/error.h"

struct trial {
    dotrt_device *device;   /* borrowed */
    dotrt_program *program; /* owned */
    dotrt_plan_options options;
    dotrt_executable_options executable_options;
    bool direct; /* runs with dotrt_run, and records no graph */
    uint64_t
        shifted; /* a bit for each buffer, parameters first, that is one element off alignment */

    dotrt_program *sized;    /* the program at the binding's sizes */
    dotrt_arrays *arrays[2]; /* by dotrt_side */
    dotrt_binding binding;   /* its sizes default to the bounds */
    dotrt_plan *plan;
    dotrt_executable *executable;
    dotrt_weights *weights;
    dotrt_commands *commands;
    dotrt_buffer *buffers; /* the parameters, the results and the workspace */
    void **allocations;
    size_t buffer_count;
};

/* Creates the arrays, with random parameters. */
dotrt_error *trial_begin(struct trial *trial, uint64_t seed);

/* Compiles, allocates, uploads and binds. An existing executable and commands are reused. */
dotrt_error *trial_bind(struct trial *trial);

dotrt_error *trial_enqueue(const struct trial *trial, void *stream);

/* Waits for the device's own stream, and copies the results back. */
dotrt_error *trial_fetch(struct trial *trial);

/* Launches, and fetches the results. Fails if anything else in memory has changed. */
dotrt_error *trial_launch(struct trial *trial);

/* Binds, launches, and compares with the reference. `report` may be NULL. */
dotrt_error *trial_check(struct trial *trial, dotrt_check_report *report);

/* Releases the arrays and buffers, so that the trial can begin again at other sizes. */
void trial_reset(struct trial *trial);

void trial_release(struct trial *trial);
