/* dotrt test: runs StableHLO's self-checking files. A case or a file that fails does not stop the
 * others. */
#include "job.h"

#include <stdio.h>

struct tally {
    size_t files[STATUS_ERROR + 1]; /* by their status */
    size_t cases, checks, thunks;   /* that ran */
    size_t by_bound;
};

static enum status run_case(struct job *job, const dotrt_case *test, struct tally *tally) {
    TRY(job_plan(job));
    TRY(job_allocate(job));
    TRY(job_prepare(job));
    TRY(job_bind(job));
    TRY(job_upload(job, test->parameters));
    TRY(job_execute(job));

    tally->cases++;
    tally->checks += test->check_count;
    tally->thunks += dotrt_plan_thunk_count(job->plan);
    return STATUS_SUCCESS;
}

static enum status judge_case(const dotrt_suite *suite, size_t index, const struct job *job,
                              struct tally *tally) {
    size_t by_bound = 0;
    dotrt_error *error = dotrt_suite_judge(suite, index, job->arrays[DOTRT_RESULTS], &by_bound);

    tally->by_bound += by_bound;
    return report(error);
}

static enum status test_file(const struct arguments *arguments, dotrt_device *device,
                             const char *path, struct tally *tally) {
    dotrt_suite *suite;
    enum status worst = STATUS_SUCCESS;
    TRY(report(dotrt_suite_load(path, &suite)));

    for (size_t i = 0; dotrt_suite_case(suite, i); i++) {
        const dotrt_case *test = dotrt_suite_case(suite, i);
        struct job job = {arguments, device, test->program};

        if (run_case(&job, test, tally) == STATUS_SUCCESS)
            worst = worse(worst, judge_case(suite, i, &job, tally));
        else
            worst = fail("%s: '%s' could not run", path, dotrt_program_name(test->program));
        job_release(&job);
    }

    dotrt_suite_release(suite);
    return worst;
}

static void print_tally(const struct tally *tally, size_t files) {
    printf("%zu file%s: %zu passed, %zu failed, %zu could not run\n", files, plural(files),
           tally->files[STATUS_SUCCESS], tally->files[STATUS_MISMATCH], tally->files[STATUS_ERROR]);
    printf("ran %zu case%s, %zu check%s and %zu thunk%s\n", tally->cases, plural(tally->cases),
           tally->checks, plural(tally->checks), tally->thunks, plural(tally->thunks));
    printf("%zu check%s passed only within the error bound of a dot or a solve\n", tally->by_bound,
           plural(tally->by_bound));
}

enum status command_test(const struct arguments *arguments) {
    dotrt_device *device;
    struct tally tally = {0};
    enum status worst = STATUS_SUCCESS;
    TRY(open_device(arguments, &device));

    for (size_t i = 0; i < arguments->operands.count; i++) {
        enum status status = test_file(arguments, device, arguments->operands.items[i], &tally);
        tally.files[status]++;
        worst = worse(worst, status);
    }

    print_tally(&tally, arguments->operands.count);
    dotrt_device_release(device);
    return worst;
}
