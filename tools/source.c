/* Loads a file, and extracts the program that the options select. */
#include "job.h"

enum status job_load(struct job *job, const char *path) {
    TRY(report(dotrt_module_load(path, &job->module)));
    return report(job_select(job, job->arguments->only, NULL, &job->program));
}

dotrt_error *job_select(const struct job *job, const char *only, const char *until,
                        dotrt_program **program) {
    dotrt_selection selection = {sizeof selection, only, until, job->arguments->as_written};
    return dotrt_module_program(job->module, &selection, program);
}
