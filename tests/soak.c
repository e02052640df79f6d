/* Checks many more random programs than the test suite has time for.
 *
 *     soak cpu|cuda|mimic dots|programs|layers FIRST_SEED COUNT [DISABLED_PASS]
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/mimic.h"
#include "tests/support/random_program.h"

static bool failed(dotrt_error *error) {
    if (error)
        fprintf(stderr, "%s\n\n", dotrt_error_message(error));
    dotrt_error_free(error);
    return error != NULL;
}

int main(int count, char **words) {
    dotrt_device *device;
    if (count != 5 && count != 6) {
        fputs("usage: soak cpu|cuda|mimic dots|programs|layers FIRST_SEED COUNT [DISABLED_PASS]\n",
              stderr);
        return 2;
    }
    if (failed(open_device_or_mimic(words[1], &device)))
        return 2;

    enum recipe recipe = strcmp(words[2], "dots") == 0     ? RECIPE_DOT
                         : strcmp(words[2], "layers") == 0 ? RECIPE_LAYERS
                                                           : RECIPE_PROGRAM;
    uint64_t first = strtoull(words[3], NULL, 10), programs = strtoull(words[4], NULL, 10);
    uint64_t failures = 0;
    struct tally tally = {.without = words[5]};

    for (uint64_t seed = first; seed < first + programs; seed++)
        failures += failed(check_random_program(device, recipe, seed, &tally));

    printf("%" PRIu64 " of %" PRIu64 " programs failed; %" PRIu64 " elements of %" PRIu64
           " instructions compared, %" PRIu64 " undecided\n",
           failures, programs, tally.checks.elements, tally.checks.instructions,
           tally.checks.undecided);
    print_effects(&tally, stdout);
    dotrt_device_release(device);
    return failures > 0;
}
