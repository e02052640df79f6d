/* dotrt explain and dotrt convert. */
#include "job.h"

#include <stdio.h>
#include <string.h>

/* A GPU that is not there is no error: the plan is then for an H100, and its heading says so. */
static enum status open_device_if_present(const struct arguments *arguments,
                                          dotrt_device **device) {
    if (strcmp(arguments->device, "auto") == 0)
        return open_device(arguments, device);

    dotrt_error *error = dotrt_device_open(arguments->device, NULL, device);
    if (dotrt_error_code(error) != DOTRT_UNAVAILABLE)
        return error ? report(error) : import_tuning(arguments, *device);

    dotrt_error_free(error);
    return STATUS_SUCCESS;
}

static enum status explain(struct job *job, char **text) {
    const struct arguments *arguments = job->arguments;

    TRY(report(dotrt_program_load(arguments->operands.items[0], &job->program)));
    TRY(open_device_if_present(arguments, &job->device));
    TRY(job_plan(job));
    return job_explain(job, arguments->json ? DOTRT_EXPLAIN_JSON : DOTRT_EXPLAIN_TEXT, text);
}

enum status command_explain(const struct arguments *arguments) {
    struct job job = {.arguments = arguments};
    char *text = NULL;
    enum status status = explain(&job, &text);

    if (text)
        fputs(text, stdout);

    dotrt_text_free(text);
    job_release(&job);
    dotrt_program_release(job.program);
    dotrt_device_release(job.device);
    return status;
}

enum status command_convert(const struct arguments *arguments) {
    const char *format = arguments->format;
    if (!format)
        return fail("convert needs --to json or --to hlo");

    bool json = strcmp(format, "json") == 0;
    if (!json && strcmp(format, "hlo") != 0)
        return fail("there is no format '%s' to write; the choices are json and hlo", format);

    dotrt_program *program;
    char *text;
    TRY(report(dotrt_program_load(arguments->operands.items[0], &program)));

    enum status status =
        report(dotrt_program_print(program, json ? DOTRT_FORMAT_JSON : DOTRT_FORMAT_HLO, &text));
    if (status == STATUS_SUCCESS)
        fputs(text, stdout);

    dotrt_text_free(text);
    dotrt_program_release(program);
    return status;
}
