/* dotrt explain, dotrt convert, dotrt schema and dotrt devices. */
#include "job.h"

#include <stdio.h>
#include <string.h>

#include "pictures.h"

/* A missing GPU is not an error: the plan is then for an H100, and its heading says so. */
static enum status open_device_if_present(const struct arguments *arguments,
                                          dotrt_device **device) {
    if (arguments->target)
        return STATUS_SUCCESS;
    if (strcmp(arguments->device, "auto") == 0)
        return open_device(arguments, device);

    dotrt_error *error = dotrt_device_open(arguments->device, NULL, device);
    if (dotrt_error_code(error) != DOTRT_UNAVAILABLE)
        return error ? report(error) : import_tuning(arguments, *device);

    if (arguments->use_tuning || arguments->tuning_imports.count > 0) {
        report(error);
        return fail("so no tuning results can be used: each is for the GPU that it was timed on");
    }

    dotrt_error_free(error);
    return STATUS_SUCCESS;
}

static enum status print_plan(struct job *job) {
    char *text;
    TRY(job_plan(job));
    TRY(job_explain(job, job->arguments->json ? DOTRT_EXPLAIN_JSON : DOTRT_EXPLAIN_TEXT, &text));

    fputs(text, stdout);
    dotrt_text_free(text);
    return STATUS_SUCCESS;
}

static enum status draw_plan(struct job *job) {
    json_t *plan;
    TRY(job_plan(job));
    TRY(job_describe(job, &plan));

    enum status status = pictures_write(job->arguments, plan);
    json_decref(plan);
    return status;
}

static enum status explain_dot(const struct job *whole, const char *name) {
    struct job job = {whole->arguments, .device = whole->device};
    enum status status = report(job_select(whole, name, NULL, &job.program));

    if (status == STATUS_SUCCESS)
        status = print_plan(&job);
    if (status == STATUS_SUCCESS && !job.arguments->json)
        putchar('\n');

    job_release(&job);
    dotrt_program_release(job.program);
    return status;
}

/* Reports why the whole module cannot be a program, and explains each of its dots instead. The
 * status is still an error. */
static enum status explain_each_dot(const struct job *job, dotrt_error *refusal) {
    size_t count = 0;
    while (dotrt_module_dot(job->module, count))
        count++;

    bool has_parts = count > 0 && !job->arguments->only;
    report(refusal);
    if (has_parts)
        fprintf(stderr, "so here %s its %zu dot%s, each by itself\n", count == 1 ? "is" : "are",
                count, plural(count));

    for (size_t i = 0; has_parts && i < count; i++)
        explain_dot(job, dotrt_module_dot(job->module, i));
    return STATUS_ERROR;
}

static enum status explain(struct job *job) {
    const struct arguments *arguments = job->arguments;
    if (arguments->json && arguments->page_output)
        return fail("explain takes --json or --html, but not both");

    TRY(files_verify(arguments, (struct words){0}));
    TRY(report(dotrt_module_load(arguments->operands.items[0], &job->module)));

    dotrt_error *refusal = job_select(job, arguments->only, NULL, &job->program);
    if (refusal && !dotrt_module_dot(job->module, 0))
        return report(refusal);

    if (refusal && arguments->page_output) {
        report(refusal);
        return fail("so there is no page; --only NAME makes one of a single dot");
    }

    enum status status = open_device_if_present(arguments, &job->device);
    if (status != STATUS_SUCCESS) {
        dotrt_error_free(refusal);
        return status;
    }

    if (refusal)
        return explain_each_dot(job, refusal);

    TRY(job_raise_bounds(job));
    return arguments->page_output ? draw_plan(job) : print_plan(job);
}

enum status command_explain(const struct arguments *arguments) {
    struct job job = {.arguments = arguments};
    enum status status = explain(&job);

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

    struct job job = {.arguments = arguments};
    char *text = NULL;
    enum status status = job_load(&job, arguments->operands.items[0]);

    if (status == STATUS_SUCCESS)
        status = report(
            dotrt_program_print(job.program, json ? DOTRT_FORMAT_JSON : DOTRT_FORMAT_HLO, &text));
    if (status == STATUS_SUCCESS)
        fputs(text, stdout);

    dotrt_text_free(text);
    job_release(&job);
    dotrt_program_release(job.program);
    return status;
}

static enum status print_text_of(dotrt_error *(*describe)(char **text)) {
    char *text;
    TRY(report(describe(&text)));

    fputs(text, stdout);
    dotrt_text_free(text);
    return STATUS_SUCCESS;
}

enum status command_schema(const struct arguments *arguments) {
    (void)arguments;
    return print_text_of(dotrt_program_schema);
}

/* A missing GPU or library is the report's subject, and so is no error. */
enum status command_devices(const struct arguments *arguments) {
    (void)arguments;
    return print_text_of(dotrt_devices_describe);
}
