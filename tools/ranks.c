/* Detects an MPI launcher, connects the ranks, and puts the rank's number into file names. */
#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char placeholder[] = "{rank}";
static char termination_message[128];

/* Returns 0 if no launcher started this process. */
static long launched_ranks(void) {
    static const char *const variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"};

    for (size_t i = 0; i < sizeof variables / sizeof variables[0]; i++) {
        const char *count = getenv(variables[i]);
        if (count)
            return strtol(count, NULL, 10);
    }

    /* PMIx does not give the number of ranks. */
    return getenv("PMIX_RANK") ? 1 : 0;
}

static enum status connect_ranks(struct job *job) {
    TRY(report(dotrt_communicator_from_mpi(NULL, &job->communicator)));
    int rank = dotrt_communicator_rank(job->communicator).number;

    name_rank(rank);
    snprintf(termination_message, sizeof termination_message,
             "dotrt: rank %d: ended from outside, as when another rank fails or dies\n", rank);
    signals_handle(termination_message);
    return STATUS_SUCCESS;
}

/* Replaces each "{rank}" in the path. The caller frees the result, which is NULL if memory ran
 * out. */
static char *with_rank(const char *path, int rank) {
    char *own = NULL;
    size_t size;
    FILE *stream = open_memstream(&own, &size);
    if (!stream)
        return NULL;

    for (const char *found; (found = strstr(path, placeholder)); path = found + strlen(placeholder))
        fprintf(stream, "%.*s%d", (int)(found - path), path, rank);
    fputs(path, stream);

    if (fclose(stream) == 0)
        return own;
    free(own);
    return NULL;
}

static enum status fill_in_rank(struct rank_arguments *own, int rank) {
    struct arguments *arguments = &own->arguments;
    struct words *lists[] = {&arguments->inputs, &arguments->outputs, &arguments->expects,
                             &arguments->dumped_values};
    size_t list_count = sizeof lists / sizeof lists[0], total = 0;

    for (size_t i = 0; i < list_count; i++)
        total += lists[i]->count;
    own->paths = calloc(total + 1, sizeof *own->paths);
    if (!own->paths)
        return fail("out of memory");

    for (size_t i = 0; i < list_count; i++) {
        char **paths = own->paths + own->path_count;

        for (size_t j = 0; j < lists[i]->count; j++, own->path_count++) {
            if (!(paths[j] = with_rank(lists[i]->items[j], rank)))
                return fail("out of memory");
        }
        lists[i]->items = (const char **)paths;
    }
    return STATUS_SUCCESS;
}

static enum status verify_apart(struct words written) {
    for (size_t i = 0; i < written.count; i++) {
        if (!strstr(written.items[i], placeholder))
            return fail("every rank would write the same file for '%s'; put %s in its name",
                        written.items[i], placeholder);
    }
    return STATUS_SUCCESS;
}

enum status ranks_join(struct job *job, struct rank_arguments *own) {
    long launched = launched_ranks();
    if (launched > 1 || (launched == 1 && dotrt_program_rank_count(job->program) > 0))
        TRY(connect_ranks(job));

    dotrt_rank rank = job_rank(job);
    if (rank.count > 1) {
        TRY(verify_apart(job->arguments->outputs));
        TRY(verify_apart(job->arguments->dumped_values));
    }

    own->arguments = *job->arguments;
    own->arguments.seed += (uint64_t)rank.number;
    job->arguments = &own->arguments;
    return fill_in_rank(own, rank.number);
}

/* A launcher may show each rank only its own GPU, which then has the ordinal 0. */
enum status ranks_open_local_gpu(struct job *job) {
    const char *asked = job->arguments->device;
    int local = job_rank(job).local_number;
    if (local == 0 || (strcmp(asked, "auto") != 0 && strcmp(asked, "cuda") != 0))
        return STATUS_SUCCESS;

    char name[32];
    snprintf(name, sizeof name, "cuda:%d", local);

    dotrt_error *error = open_named_device(job->arguments, name, &job->device);
    if (dotrt_error_code(error) != DOTRT_UNAVAILABLE)
        return error ? report(error) : import_tuning(job->arguments, job->device);

    dotrt_error_free(error);
    return STATUS_SUCCESS;
}

void ranks_abort(const struct job *job, enum status status) {
    if (job_rank(job).count > 1)
        dotrt_communicator_abort(job->communicator, (int)status);
}

/* The ranks wait for each other here, because a launcher kills the other ranks as soon as one exits
 * with a failed comparison. */
void ranks_leave(struct job *job, struct rank_arguments *own) {
    if (job->communicator)
        (void)fflush(stdout); /* main reports a failure */
    dotrt_communicator_release(job->communicator);

    for (size_t i = 0; i < own->path_count; i++)
        free(own->paths[i]);
    free(own->paths);
}
