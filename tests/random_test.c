/* Property tests. tests/soak.c runs the same ones on many more seeds. */
#include "tests/support/harness.h"

#include "tests/support/random_program.h"

static void check_seeds(dotrt_device *device, enum recipe recipe, uint64_t count) {
    dotrt_check_report totals = {0};

    for (uint64_t seed = 0; seed < count; seed++)
        ASSERT_OK(check_random_program(device, recipe, seed, &totals));

    cr_expect(totals.instructions >= count * 9 / 10, "too few programs had anything to compare");
    cr_expect(totals.undecided < totals.elements / 20, "too many elements were undecided");
}

/* A GPU gets fewer, since most of them compile kernels. */
DEVICE_TEST(random, dots_match_the_reference) {
    check_seeds(device, RECIPE_DOT, is_gpu(device) ? 150 : 2000);
}

DEVICE_TEST(random, programs_match_the_reference) {
    check_seeds(device, RECIPE_PROGRAM, is_gpu(device) ? 100 : 1500);
}
