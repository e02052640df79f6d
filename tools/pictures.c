#include "pictures.h"

#include "output.h"

static enum status verify_option(const struct arguments *arguments, const char *option,
                                 const char *path) {
    if (!path)
        return STATUS_SUCCESS;

    if (arguments->operands.count > 1)
        return fail("%s writes one file for one program, but %zu programs were given", option,
                    arguments->operands.count);
    if (output_is_same(path, arguments->operands.items[0]))
        return fail("%s would overwrite the program, '%s'", option, path);
    return output_verify(path);
}

enum status pictures_verify(const struct arguments *arguments) {
    const char *page = arguments->page_output, *trace = arguments->trace_output;
    TRY(verify_option(arguments, "--html", page));
    TRY(verify_option(arguments, "--trace", trace));

    if (page && trace && output_is_same(page, trace))
        return fail("--html and --trace both name '%s'", page);
    return STATUS_SUCCESS;
}

enum status pictures_write(const struct arguments *arguments, const json_t *plan) {
    if (arguments->page_output)
        TRY(page_write(arguments->page_output, plan));
    if (arguments->trace_output)
        TRY(trace_write(arguments->trace_output, plan));
    return STATUS_SUCCESS;
}
