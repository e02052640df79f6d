/* Running as one of the ranks that a launcher has started. */
#pragma once

#include "job.h"

/* The command line with this rank's number in its paths. Start with `{0}`. */
struct rank_arguments {
    struct arguments arguments;
    char **paths;
    size_t path_count;
};

/* Gives the job, which has its program, a communicator if it needs one, and `own` as arguments. */
enum status ranks_join(struct job *job, struct rank_arguments *own);

/* Opens this rank's own GPU, if --device leaves the choice and there is one; else does nothing. */
enum status ranks_open_local_gpu(struct job *job);

/* Ends every rank, if there are several: after an error, the others might wait for this one. */
void ranks_abort(const struct job *job, enum status status);

void ranks_leave(struct job *job, struct rank_arguments *own);
