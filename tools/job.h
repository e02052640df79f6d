/* One program on its way from text to results. Start with `{arguments, device}`, set the program,
 * call the stages in order, and release the job after any outcome. */
#pragma once

#include "command.h"

struct job {
    const struct arguments *arguments;
    dotrt_device *device; /* borrowed; NULL plans for the target that --device names */
    dotrt_program *program;
    dotrt_plan *plan;
    dotrt_executable *executable;
    dotrt_commands *commands;
    dotrt_arrays *arrays[2];  /* by dotrt_side */
    dotrt_buffer *buffers[2]; /* likewise */
};

/* Opens the device that --device names, and says which it is if that was "auto". */
enum status open_device(const struct arguments *arguments, dotrt_device **device);

enum status job_plan(struct job *job);
enum status job_prepare(struct job *job);

/* Reads the --input files, or draws random values. */
enum status job_read_inputs(struct job *job);

/* Allocates on the device, and copies the parameters there. */
enum status job_upload(struct job *job);
enum status job_bind(struct job *job);

/* Launches once, and copies the results back. */
enum status job_execute(struct job *job);

/* Compares with the reference evaluator, and says how that went on standard error. */
enum status job_check(struct job *job);

void job_release(struct job *job);
