/* Checks many more random programs than the test suite has time for. */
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

static int print_usage(void) {
    fputs("usage: soak [--named] cpu|cuda|cublas|mimic|emulator RECIPE FIRST COUNT [DISABLED_PASS "
          "[SOLVER]]\n"
          "The recipes are:",
          stderr);
    for (enum recipe recipe = 0; recipe < RECIPE_COUNT; recipe++)
        fprintf(stderr, " %s", recipe_name(recipe));

    fputs("\n", stderr);
    return 2;
}

int main(int count, char **words) {
    dotrt_device *device;
    enum recipe recipe = 0;
    bool is_named = count > 1 && strcmp(words[1], "--named") == 0;
    count -= is_named;
    words += is_named;
    if (count < 5 || count > 7)
        return print_usage();

    while (recipe < RECIPE_COUNT && strcmp(words[2], recipe_name(recipe)) != 0)
        recipe++;
    if (recipe == RECIPE_COUNT)
        return print_usage();
    if (failed(open_test_device(words[1], &device)))
        return 2;

    uint64_t first = strtoull(words[3], NULL, 10), programs = strtoull(words[4], NULL, 10);
    uint64_t failures = 0;
    struct tally tally = {
        .without = words[5], .solver = count > 6 ? words[6] : NULL, .names_dimensions = is_named};

    for (uint64_t seed = first; seed < first + programs; seed++)
        failures += failed(check_random_program(device, recipe, seed, &tally));

    printf("%" PRIu64 " of %" PRIu64 " programs failed; %" PRIu64 " elements of %" PRIu64
           " instructions compared, %" PRIu64 " undecided\n",
           failures, programs, tally.checks.elements, tally.checks.instructions,
           tally.checks.undecided);
    printf("%d runs were at other sizes than the bounds\n", tally.other_sizes);
    if (recipe >= RECIPE_SKINNY && recipe != RECIPE_CONTROL)
        printf("the family's solver ran %d steps\n", tally.forced_steps);

    print_effects(&tally, stdout);
    dotrt_device_release(device);
    return failures > 0;
}
