/* Property tests. tests/soak/soak.c checks the same properties on many more seeds. */
#include "tests/support/harness.h"

#include <string.h>

#include "tests/support/random_program.h"

static void check_seeds(dotrt_device *device, enum recipe recipe, uint64_t first, uint64_t count,
                        struct tally *tally) {
    for (uint64_t seed = first; seed < first + count; seed++)
        ASSERT_OK(check_random_program(device, recipe, seed, tally));

    cr_expect(tally->checks.instructions >= count * 9 / 10,
              "too few programs had anything to compare");
    cr_expect(tally->checks.undecided < tally->checks.elements / 20,
              "too many elements were undecided");
}

/* A GPU runs fewer programs, since most programs compile kernels there. */
TEST_ON(cuda, random, dots_match_the_reference)
PLAN_TEST(random, dots_match_the_reference) {
    check_seeds(device, RECIPE_DOT, 0, is_gpu(device) ? 150 : 1000, &(struct tally){0});
}

TEST_ON(cuda, random, programs_match_the_reference)
PLAN_TEST(random, programs_match_the_reference) {
    check_seeds(device, RECIPE_PROGRAM, 0, is_gpu(device) ? 100 : 1000, &(struct tally){0});
}

DEVICE_TEST(random, layers_match_the_reference) {
    check_seeds(device, RECIPE_LAYERS, 0, is_gpu(device) ? 100 : 200, &(struct tally){0});
}

static void fire_every_rewrite(dotrt_device *device) {
    struct tally tally = {0};
    check_seeds(device, RECIPE_LAYERS, 0, 1000, &tally);
    print_effects(&tally, stdout);

    /* The fake GPU target has no generated kernels. tests/kernels/ checks that the rewrites for
     * those fire, and control_test.c checks those of control flow. */
    for (enum statistic statistic = STAT_DEAD; statistic < STAT_COUNT; statistic++) {
        bool needs_kernels =
            statistic == STAT_SOFTMAX_GRADIENT || statistic == STAT_CONCATENATION ||
            statistic == STAT_PADDED_SUM ||
            (statistic >= STAT_PRODUCT && statistic <= STAT_SCATTER && statistic != STAT_MERGED);

        if (!needs_kernels)
            cr_expect_gt(tally.statistics.counts[statistic], 0, "%s.%s never fired",
                         statistic_table[statistic].pass, statistic_table[statistic].name);
    }
}

Test(random, every_rewrite_fires_and_matches_the_reference) {
    run_on_device("mimic", fire_every_rewrite);
}

static void leave_out_each_pass(dotrt_device *device) {
    for (int pass = 0; optional_pass(pass); pass++) {
        struct tally tally = {.without = optional_pass(pass)};
        check_seeds(device, RECIPE_LAYERS, 1000 + 50 * (uint64_t)pass, 50, &tally);
        check_seeds(device, RECIPE_PROGRAM, 1000 + 50 * (uint64_t)pass, 50, &tally);

        for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++)
            cr_expect(strcmp(statistic_table[statistic].pass, tally.without) != 0 ||
                      tally.statistics.counts[statistic] == 0);
    }
}

Test(random, programs_match_the_reference_with_each_pass_off) {
    run_on_device("mimic", leave_out_each_pass);
}
