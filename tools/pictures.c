/* Renders the files for --html and --trace, and writes them together. */
#include "pictures.h"

#include <stdlib.h>

enum status pictures_verify(const struct arguments *arguments) {
    if (pictures_are_wanted(arguments) && arguments->operands.count > 1)
        return fail("%s writes one file for one program, but %zu programs were given",
                    arguments->page_output ? "--html" : "--trace", arguments->operands.count);
    return STATUS_SUCCESS;
}

/* Returns the text, which the caller frees, or NULL if memory ran out. */
static char *draw(bool (*print)(FILE *file, const json_t *plan), const json_t *plan) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;

    bool is_printed = print(stream, plan);
    if (fclose(stream) == 0 && is_printed)
        return text;
    free(text);
    return NULL;
}

enum status pictures_write(const struct arguments *arguments, const json_t *plan) {
    const char *paths[] = {arguments->page_output, arguments->trace_output};
    char *texts[] = {paths[0] ? draw(page_print, plan) : NULL,
                     paths[1] ? draw(trace_print, plan) : NULL};
    size_t first = paths[0] ? 0 : 1, end = paths[1] ? 2 : 1;

    enum status status =
        texts[first] && texts[end - 1]
            ? report(dotrt_files_write(paths + first, (const char **)texts + first, end - first))
            : fail("out of memory");
    free(texts[0]);
    free(texts[1]);
    return status;
}
