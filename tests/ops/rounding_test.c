/* After fusion, a comparison, a select or a second reader must still see the value that would have
 * been stored. The expected values follow from rounding after every operation. */
#include "tests/support/harness.h"

#include <math.h>

#define F16_SQUARES "x = f16[4] constant({300, 2, 0.0001, 45.28125})\ny = multiply(x, x)\n"

/* 45.28125 squared is 2050.39, which f16 holds as 2050. */
static const struct {
    const char *text;
    double expected[4];
} examples[] = {
    {F16_SQUARES "r = is-finite(y)", {0, 1, 1, 1}},
    {F16_SQUARES "w = f32[4] convert(y)\nr = is-finite(w)", {0, 1, 1, 1}},
    {F16_SQUARES "r = f32[4] convert(y)", {INFINITY, 4, 0, 2050}},
    {F16_SQUARES "ok = is-finite(y)\nr = select(ok, y, x)", {300, 4, 0, 2050}},
    {F16_SQUARES "c = f16[4] constant({inf, 4, 0, 2050})\nr = compare(y, c), direction=EQ",
     {1, 1, 1, 1}},
    {F16_SQUARES "r = subtract(y, y)\nok = is-finite(r)", {0, 1, 1, 1}},
    {F16_SQUARES "c = f16[4] constant({0, 0, 0, 0})\nz = multiply(y, c)\nr = is-finite(z)",
     {0, 1, 1, 1}},
    {F16_SQUARES "q = divide(y, x)\nw = add(q, x)\nr = is-finite(w)", {0, 1, 1, 1}},
    {"x = f16[2,2] constant({{300, 0}, {0, 45.28125}})\nd = dot(x, x), " BY_ROWS
     "\nr = f32[2,2] convert(d)",
     {INFINITY, 0, 0, 2050}},
    {F16_SQUARES "r = sign(y)", {1, 1, 0, 1}},
    {F16_SQUARES "r = pred[4] convert(y)", {1, 1, 0, 1}},
    {F16_SQUARES "c = ceil(y)\nr = f32[4] convert(c)", {INFINITY, 4, 0, 2050}},
    {F16_SQUARES "c = f16[4] constant({0, 1, 0, 2048})\nd = subtract(y, c)\nn = negate(y)\n"
                 "r = maximum(d, n)",
     {INFINITY, 3, 0, 2}},
    {"x = bf16[4] constant({256, 1, 3, 512})\nc = bf16[4] constant({1, 1, 0.001, 2})\n"
     "y = add(x, c)\nr = compare(y, x), direction=GT",
     {0, 1, 0, 0}},
    {"x = c64[4] constant({(16777216, 0), (1, 0), (2, 0), (3, 0)})\n"
     "c = c64[4] constant({(1, 0), (1, 0), (0, 0), (0, 1)})\n"
     "y = add(x, c)\nr = compare(y, x), direction=EQ",
     {1, 0, 1, 0}},

    /* An FMA would give the rounding errors of the products: 4097 squared is 2^24 + 8193. */
    {"x = f32[4] constant({4097, 3, 4099, 0})\nc = f32[4] constant({16785408, 9, 16801800, 0})\n"
     "y = multiply(x, x)\nr = subtract(y, c)",
     {0, 0, 0, 0}},
};

static void expect_unfolded(dotrt_device *device, const char *text, const double *expected) {
    struct trial trial = begin_trial(device, parse("%s", text));
    trial.options.disable_passes = "constants";
    run_trial(&trial);

    for (int i = 0; i < 4; i++)
        cr_expect_eq(element_of(&trial, DOTRT_RESULTS, 0, i), expected[i], "%s\nelement %d is %g",
                     text, i, element_of(&trial, DOTRT_RESULTS, 0, i));
    trial_release(&trial);
}

DEVICE_TEST(rounding, fused_readers_see_the_stored_value) {
    for (int i = 0; i < COUNT_OF(examples); i++)
        expect_unfolded(device, examples[i].text, examples[i].expected);
}

/* Each sum of the dot is k * 128 * 32, which overflows f16 from k = 16 on. */
static void expect_overflow_seen(dotrt_device *device, const char *solver, int side, int k) {
    struct trial trial =
        begin_trial(device, parse("a = f16[%d,%d] parameter(0)\nb = f16[%d,%d] parameter(1)\n"
                                  "d = dot(a, b), " BY_ROWS "\nok = is-finite(d)",
                                  side, k, side, k));
    trial.options.solver = solver;
    fill_parameter(&trial, 0, 128);
    fill_parameter(&trial, 1, 32);

    run_trial(&trial);
    expect_all(&trial, 0, 0);
    trial_release(&trial);
}

DEVICE_TEST(rounding, the_overflow_of_a_dot_is_seen) {
    expect_overflow_seen(device, NULL, 8, 64);
}

KERNEL_TEST(rounding, a_fused_epilogue_sees_the_overflow_with_and_without_split_k) {
    expect_overflow_seen(device, "strided", 64, 64);
    expect_overflow_seen(device, "strided", 16, 16384);
}
