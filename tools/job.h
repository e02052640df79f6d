/* A job takes one program from a file to its results. Start with `{arguments, device, program}`,
 * call the job_ functions in the order below, and release the job even after an error. All memory
 * is allocated before any is filled, so a program that is too large is refused at once. */
#pragma once

#include <jansson.h>

#include "command.h"

struct job {
    const struct arguments *arguments;
    dotrt_device *device;             /* borrowed; NULL plans for --target, or else --device */
    dotrt_program *program;           /* borrowed */
    dotrt_communicator *communicator; /* borrowed; NULL with a single process */
    dotrt_module *module;             /* the program's source, if job_load read it */
    dotrt_size *sizes;                /* of the program's named dimensions */
    size_t size_count;
    dotrt_size *bounds; /* those that dotrt chose too low for `sizes` */
    size_t bound_count;
    dotrt_program *as_read; /* the program before its bounds were raised; owns their names */
    int32_t *constants;
    size_t constant_count;
    dotrt_program *specialized; /* the program at `sizes`, which gives the ports' shapes */
    dotrt_plan *plan;
    dotrt_executable *executable;
    dotrt_commands *commands; /* NULL with --no-graph */
    dotrt_binding binding;
    dotrt_arrays *arrays[2];  /* by dotrt_side */
    dotrt_buffer *buffers[2]; /* by dotrt_side */
    size_t other_bytes;       /* host memory that the caller holds beside the job */
};

dotrt_rank job_rank(const struct job *job);

dotrt_error *open_named_device(const struct arguments *arguments, const char *name,
                               dotrt_device **device);

/* Opens the device that --device names, and prints the choice if the name was "auto". */
enum status open_device(const struct arguments *arguments, dotrt_device **device);

enum status import_tuning(const struct arguments *arguments, dotrt_device *device);

/* Reads a file, and sets `job->program` to the part that the options select. The caller releases
 * the program. */
enum status job_load(struct job *job, const char *path);

/* Extracts another program from the job's module. */
dotrt_error *job_select(const struct job *job, const char *only, const char *until,
                        dotrt_program **program);

/* Sets `job->sizes` from --size and the --input files. job_plan calls this function. */
enum status job_find_sizes(struct job *job);

/* Extracts the program again if the job's sizes pass bounds that dotrt chose. */
enum status job_raise_bounds(struct job *job);

/* Reads the --constant options. */
enum status job_choose_constants(struct job *job);
enum status job_plan(struct job *job);

/* Refuses a plan that needs other ranks if the job has no communicator. */
enum status job_verify_ranks(const struct job *job);

/* Allocates the results on the host, and the parameters and results on the device. */
enum status job_allocate(struct job *job);
enum status job_prepare(struct job *job);
/* Prepares the job's sizes, and gives the workspace that they need. */
enum status job_prepare_sizes(const struct job *job, size_t *workspace_bytes);

enum status job_bind(struct job *job);

/* Reads the --input files or draws random values, and uploads them. */
enum status job_read_inputs(struct job *job);
enum status job_upload(struct job *job, const dotrt_arrays *parameters);

/* Applies --tune and --export-tuning, and binds the tuned executable. Needs the inputs. */
enum status job_tune(struct job *job);

/* Tunes within the budget of --tune-seconds. The caller releases `tuned`. */
enum status tune_binding(const struct arguments *arguments, const dotrt_binding *binding,
                         dotrt_executable **tuned);

enum status job_launch(const struct job *job);

/* Gives the seconds of one launch, as `bench` measures them. */
enum status job_time(const struct job *job, double *seconds);

/* Like job_time, but with fewer launches if they are slow. The job must have run before. */
enum status job_time_briefly(const struct job *job, double *seconds);

/* Times each thunk of the job's binding, and writes --html and --trace. */
enum status job_draw_thunks(const struct job *job, double run_seconds);

/* Launches once, and copies the results back. */
enum status job_execute(struct job *job);

/* Compares with the reference evaluator, and prints the outcome on standard error. */
enum status job_check(struct job *job);

/* The plan that runs at the job's sizes. The caller releases it. */
enum status job_specialized_plan(const struct job *job, dotrt_plan **plan);

/* Explains the plan that runs at the job's sizes. The caller frees the text. */
enum status job_explain(const struct job *job, dotrt_explanation form, char **text);

/* The plan as `explain --json` prints it. The caller releases it with json_decref. */
enum status job_describe(const struct job *job, json_t **plan);

/* Like job_describe, for any plan. */
enum status describe_plan(const dotrt_plan *plan, json_t **description);

/* Fails if the job needs more host memory than the machine has. The workspace is counted once the
 * executable exists. */
enum status job_verify_memory(const struct job *job);

void job_release(struct job *job);
