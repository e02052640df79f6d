/* Turns the --constant options into parameter numbers. */
#include "job.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct range {
    size_t first, last;
};

/* Parses a name, a number, a range such as "2-5", or "2-" for all parameters from 2 on. */
static bool find_range(const dotrt_program *program, const char *word, struct range *range) {
    size_t count = dotrt_program_port_count(program, DOTRT_PARAMETERS);

    for (size_t i = 0; i < count; i++) {
        *range = (struct range){i, i};
        if (strcmp(dotrt_program_port(program, DOTRT_PARAMETERS, i)->name, word) == 0)
            return true;
    }

    char *end;
    range->first = range->last = strtoull(word, &end, 10);
    if (*end == '-')
        range->last = isdigit((unsigned char)*++end) ? strtoull(end, &end, 10) : count - 1;

    return isdigit((unsigned char)word[0]) && *end == '\0' && range->first <= range->last &&
           range->last < count;
}

static void mark(struct job *job, size_t parameter) {
    for (size_t i = 0; i < job->constant_count; i++) {
        if (job->constants[i] == (int32_t)parameter)
            return;
    }
    job->constants[job->constant_count++] = (int32_t)parameter;
}

enum status job_choose_constants(struct job *job) {
    struct words words = job->arguments->constants;
    size_t count = dotrt_program_port_count(job->program, DOTRT_PARAMETERS);

    job->constants = calloc(count + 1, sizeof *job->constants);
    if (!job->constants)
        return fail("out of memory");

    for (size_t i = 0; i < words.count; i++) {
        struct range range;
        if (!find_range(job->program, words.items[i], &range))
            return fail(
                "--constant takes a parameter's name, its number, or a range such as 1-3 or "
                "1-; '%s' is none of these for '%s', which has %zu",
                words.items[i], dotrt_program_name(job->program), count);

        for (size_t parameter = range.first; parameter <= range.last; parameter++)
            mark(job, parameter);
    }
    return STATUS_SUCCESS;
}
