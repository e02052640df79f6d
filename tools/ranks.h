/* Running as one of the ranks that a launcher has started. */
#pragma once

#include "job.h"

/* The command line with this rank's number in its paths. Start with `{0}`. */
struct rank_arguments {
    struct arguments arguments;
    char **paths;
    size_t path_count;
};

/* Gives the job a communicator if its program needs one, and replaces the job's arguments by `own`.
 * The job must already have its program. */
enum status ranks_join(struct job *job, struct rank_arguments *own);

/* Opens this rank's own GPU, if that GPU exists and --device names no particular device. */
enum status ranks_open_local_gpu(struct job *job);

/* Ends all ranks, if there are several. After an error, the others might wait for this rank. */
void ranks_abort(const struct job *job, enum status status);

void ranks_leave(struct job *job, struct rank_arguments *own);
