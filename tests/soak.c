/* Checks many more random programs than the test suite has time for.
 *
 *     soak DEVICE dots|programs FIRST_SEED COUNT
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/random_program.h"

static bool failed(dotrt_error *error) {
    if (error)
        fprintf(stderr, "%s\n\n", dotrt_error_message(error));
    dotrt_error_free(error);
    return error != NULL;
}

int main(int count, char **words) {
    dotrt_device *device;
    if (count != 5) {
        fputs("usage: soak DEVICE dots|programs FIRST_SEED COUNT\n", stderr);
        return 2;
    }
    if (failed(dotrt_device_open(words[1], NULL, &device)))
        return 2;

    enum recipe recipe = strcmp(words[2], "dots") == 0 ? RECIPE_DOT : RECIPE_PROGRAM;
    uint64_t first = strtoull(words[3], NULL, 10), programs = strtoull(words[4], NULL, 10);
    uint64_t failures = 0;
    dotrt_check_report totals = {0};

    for (uint64_t seed = first; seed < first + programs; seed++)
        failures += failed(check_random_program(device, recipe, seed, &totals));

    printf("%" PRIu64 " of %" PRIu64 " programs failed; %" PRIu64 " elements of %" PRIu64
           " instructions compared, %" PRIu64 " undecided\n",
           failures, programs, totals.elements, totals.instructions, totals.undecided);
    dotrt_device_release(device);
    return failures > 0;
}
