/* The type f4e2m1fn, and the block scales that MXFP4 gives it. The codes are those of ml_dtypes. */
#include "tests/support/harness.h"

#include <math.h>

/* Runs on the CPU and in the emulator, and on a GPU if there is one. */
#define FP4_TEST(name)                                                                             \
    TEST_ON(cpu, fp4, name)                                                                        \
    KERNEL_TEST(fp4, name)

FP4_TEST(every_code_is_read_from_bytes) {
    struct trial trial =
        begin_trial(device, parse("bytes = u8[8] constant({16, 50, 84, 118, 152, 186, 220, 254})\n"
                                  "codes = f4e2m1fn[8,2] bitcast-convert(bytes)\n"
                                  "values = f32[8,2] convert(codes)"));

    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6);
    cr_expect(signbit(element_of(&trial, DOTRT_RESULTS, 0, 8)));
    trial_release(&trial);
}

FP4_TEST(convert_ties_to_even_and_saturates) {
    static const double given[] = {0.25, 0.26, 0.75, 1.25, 1.75,     2.5,       2.51, 3.5,
                                   5,    5.01, -7,   -0.1, INFINITY, -INFINITY, NAN,  -1.5};
    struct trial trial = begin_trial(device, parse("x = f32[8,2] parameter(0)\n"
                                                   "codes = f4e2m1fn[8,2] convert(x)\n"
                                                   "bytes = u8[8] bitcast-convert(codes)"));

    for (int i = 0; i < COUNT_OF(given); i++)
        set_element(&trial, 0, i, given[i]);
    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 0x10, 0x22, 0x44, 0x65, 0x76, 0x8f, 0xf7, 0xb8);
    trial_release(&trial);
}

/* Temporaries hold the type in 8 bits, which could keep 2.5, 5 and 11. */
FP4_TEST(readers_in_memory_see_rounded_values) {
    struct trial trial =
        begin_trial(device, parse("x = f4e2m1fn[3] parameter(0)\n"
                                  "sums = cumulative(x), dimensions={0}, to_apply=add\n"
                                  "wide = f32[3] convert(sums)\n"
                                  "squares = multiply(x, x)\n"
                                  "total = f32[] dot(squares, x), lhs_contracting_dims={0}, "
                                  "rhs_contracting_dims={0}\n"
                                  "ROOT all = tuple(wide, total)"));

    set_element(&trial, 0, 0, 1.5);
    set_element(&trial, 0, 1, 1);
    set_element(&trial, 0, 2, 6);
    run_trial(&trial);
    EXPECT_VALUES(&trial, 0, 1.5, 2, 6);
    EXPECT_VALUES(&trial, 1, 2 * 1.5 + 1 * 1 + 6 * 6);
    trial_release(&trial);
}

/* The second unknown is 0.75, which lies halfway from 0.5 to 1. */
DEVICE_TEST(fp4, a_solve_is_rounded) {
    struct trial trial =
        begin_trial(device, parse("a = f4e2m1fn[2,2] constant({{1, 0}, {1, 2}})\n"
                                  "b = f4e2m1fn[2,1] constant({{0.5}, {2}})\n"
                                  "x = triangular-solve(a, b), left_side=true, lower=true\n"
                                  "wide = f32[2,1] convert(x)"));

    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 0.5, 1);
    trial_release(&trial);
}

FP4_TEST(a_scaled_dot_applies_a_scale_to_each_block) {
    struct trial trial = begin_trial(
        device, parse("x = f4e2m1fn[5,64] parameter(0)\nw = f4e2m1fn[24,64] parameter(1)\n"
                      "s = f8e8m0fnu[5,2] parameter(2)\nt = f8e8m0fnu[24,2] parameter(3)\n"
                      "y = f32[5,24] scaled-dot(x, w, s, t), " BY_ROWS));

    /* The random operands and these scales leave every sum exact. */
    for (int i = 0; i < 2 * 24; i++) {
        set_element(&trial, 2, i % 10, ldexp(1, i % 10 % 3 - 1));
        set_element(&trial, 3, i, ldexp(1, i % 5 - 2));
    }
    run_trial(&trial);

    for (int i = 0; i < 5 * 24; i++) {
        double sum = 0;
        for (int k = 0; k < 64; k++) {
            int lhs = i / 24 * 64 + k, rhs = i % 24 * 64 + k;
            sum += element_of(&trial, DOTRT_PARAMETERS, 0, lhs) *
                   element_of(&trial, DOTRT_PARAMETERS, 1, rhs) *
                   element_of(&trial, DOTRT_PARAMETERS, 2, lhs / 32) *
                   element_of(&trial, DOTRT_PARAMETERS, 3, rhs / 32);
        }
        cr_expect_eq(element_of(&trial, DOTRT_RESULTS, 0, i), sum, "element %d", i);
    }
    trial_release(&trial);
}
