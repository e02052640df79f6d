/* Computes and writes the values that --dump-value names. */
#include "dumps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static enum status select_value(struct dump *dump, const struct job *whole, const char *word,
                                const char **path) {
    size_t length = strcspn(word, "=");
    dump->name = strndup(word, length);
    dump->default_path = malloc(length + sizeof ".safetensors");
    if (!dump->name || !dump->default_path)
        return fail("out of memory");

    sprintf(dump->default_path, "%s.safetensors", dump->name + (word[0] == '%'));
    *path = word[length] ? word + length + 1 : dump->default_path;
    return report(job_select(whole, whole->arguments->only, dump->name, &dump->program));
}

enum status dumps_select(struct dumps *dumps, const struct job *whole) {
    struct words words = whole->arguments->dumped_values;
    dumps->items = calloc(words.count + 1, sizeof *dumps->items);
    dumps->paths.items = calloc(words.count + 1, sizeof *dumps->paths.items);
    if (!dumps->items || !dumps->paths.items)
        return fail("out of memory");

    dumps->paths.count = words.count;
    for (size_t i = 0; i < words.count; i++)
        TRY(select_value(&dumps->items[i], whole, words.items[i], &dumps->paths.items[i]));
    return STATUS_SUCCESS;
}

static enum status compute_value(struct job *part, const dotrt_arrays *parameters,
                                 const char *path) {
    TRY(job_plan(part));
    TRY(job_allocate(part));
    TRY(report(dotrt_arrays_verify_paths(part->arrays[DOTRT_RESULTS], &path, 1)));
    TRY(job_prepare(part));
    TRY(job_bind(part));
    TRY(job_upload(part, parameters));
    return job_execute(part);
}

enum status dumps_compute(struct dumps *dumps, const struct job *whole) {
    for (size_t i = 0; i < dumps->paths.count; i++) {
        struct job part = {whole->arguments, whole->device, dumps->items[i].program,
                           whole->communicator};
        enum status status =
            compute_value(&part, whole->arrays[DOTRT_PARAMETERS], dumps->paths.items[i]);

        dumps->items[i].value = part.arrays[DOTRT_RESULTS];
        part.arrays[DOTRT_RESULTS] = NULL;
        job_release(&part);
        TRY(status);
    }
    return STATUS_SUCCESS;
}

enum status dumps_write(const struct dumps *dumps) {
    for (size_t i = 0; i < dumps->paths.count; i++)
        TRY(report(dotrt_arrays_write(dumps->items[i].value, &dumps->paths.items[i], 1)));
    return STATUS_SUCCESS;
}

void dumps_release(struct dumps *dumps) {
    for (size_t i = 0; i < dumps->paths.count; i++) {
        dotrt_arrays_release(dumps->items[i].value);
        dotrt_program_release(dumps->items[i].program);
        free(dumps->items[i].name);
        free(dumps->items[i].default_path);
    }
    free(dumps->items);
    free(dumps->paths.items);
}
