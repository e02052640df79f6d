/* Corner cases of the operations, with values from StableHLO's and XLA's specifications. The tests
 * hold the back ends to the specifications, and through the check the reference evaluator too. */
#include "tests/support/harness.h"

#include <math.h>

struct example {
    const char *type, *a, *b; /* the elements of the operands */
    const char *result_type, *operation;
    double expected[4];
};

static bool agrees(double actual, double expected, double tolerance) {
    if (isnan(expected))
        return isnan(actual);
    if (!signbit(actual) != !signbit(expected))
        return false;
    return actual == expected || fabs(actual / expected - 1) < tolerance;
}

static void check_examples_within(dotrt_device *device, const struct example *examples, int count,
                                  double tolerance) {
    for (const struct example *example = examples; example < examples + count; example++) {
        struct trial trial = begin_trial(
            device,
            parse("a = %s[4] constant({%s})\nb = %s[4] constant({%s})\nROOT r = %s[4] %s",
                  example->type, example->a, example->type, example->b ? example->b : example->a,
                  example->result_type, example->operation));

        dotrt_error *error = trial_check(&trial, NULL);
        cr_assert(!error, "%s: %s", example->operation, dotrt_error_message(error));

        for (int i = 0; i < 4; i++) {
            double actual = element_of(&trial, DOTRT_RESULTS, 0, i),
                   expected = example->expected[i];
            cr_expect(agrees(actual, expected, tolerance),
                      "%s of %s {%s}: element %d is %.17g, not %.17g", example->operation,
                      example->type, example->a, i, actual, expected);
        }
        trial_release(&trial);
    }
}

static void check_examples(dotrt_device *device, const struct example *examples, int count) {
    check_examples_within(device, examples, count, 0);
}

DEVICE_TEST(semantics, integers_wrap_and_never_trap) {
    static const struct example examples[] = {
        {"s8", "127, -128, 100, -1", "1, -1, 100, 1", "s8", "add(a, b)", {-128, 127, -56, 0}},
        {"s32",
         "7, -7, 5, -2147483648",
         "2, 2, 0, -1",
         "s32",
         "divide(a, b)",
         {3, -3, -1, -2147483648.0}},
        {"s32", "7, -7, 5, -2147483648", "2, 2, 0, -1", "s32", "remainder(a, b)", {1, -1, 5, 0}},
        {"u8", "7, 255, 5, 0", "2, 255, 0, 0", "u8", "divide(a, b)", {3, 1, 255, 255}},
        {"s16", "2, -1, 3, 0", "15, -3, -1, 0", "s16", "power(a, b)", {-32768, -1, 0, 1}},
        {"s8",
         "-128, -128, 64, 64",
         "1, 8, -1, 6",
         "s8",
         "shift-right-arithmetic(a, b)",
         {-64, -1, 0, 1}},
        {"s8",
         "-128, -128, 64, -1",
         "1, 8, -1, 7",
         "s8",
         "shift-right-logical(a, b)",
         {64, 0, 0, 1}},
        {"s8", "1, 1, 3, -1", "7, 8, -1, 1", "s8", "shift-left(a, b)", {-128, 0, 0, -2}},
        {"s16", "0, 1, -1, 256", NULL, "s16", "count-leading-zeros(a)", {16, 15, 0, 7}},
        {"s4", "-8, 7, -1, 0", NULL, "s4", "abs(a)", {-8, 7, 1, 0}},
        {"s4", "-8, 7, -1, 0", NULL, "s4", "popcnt(a)", {1, 3, 4, 0}},
        {"pred",
         "true, true, false, false",
         "true, false, true, false",
         "pred",
         "add(a, b)",
         {1, 1, 1, 0}},
    };
    check_examples(device, examples, COUNT_OF(examples));
}

DEVICE_TEST(semantics, nan_and_signed_zero) {
    static const struct example examples[] = {
        {"f32", "nan, 1, -0, 0", "1, nan, 0, -0", "f32", "maximum(a, b)", {NAN, NAN, 0, 0}},
        {"f32", "nan, 1, -0, 0", "1, nan, 0, -0", "f32", "minimum(a, b)", {NAN, NAN, -0.0, -0.0}},
        {"f64", "nan, 1, -0, 0", "1, nan, 0, -0", "f64", "maximum(a, b)", {NAN, NAN, 0, 0}},
        {"f32", "nan, -0, 0, -3", NULL, "f32", "sign(a)", {NAN, -0.0, 0, -1}},
        {"f32",
         "nan, nan, -0, 1",
         "nan, 1, 0, 2",
         "pred",
         "compare(a, b), direction=NE",
         {1, 1, 0, 1}},
        {"f32",
         "nan, nan, -0, 1",
         "nan, 1, 0, 2",
         "pred",
         "compare(a, b), direction=LE",
         {0, 0, 1, 1}},
        {"f32",
         "inf, nan, -0, -nan",
         "nan, 1, 0, -inf",
         "pred",
         "compare(a, b), direction=LT, type=TOTALORDER",
         {1, 0, 1, 1}},
        {"f32", "0.5, 1.5, -2.5, -0.25", NULL, "f32", "round-nearest-even(a)", {0, 2, -2, -0.0}},
        {"f32", "0.5, 1.5, -2.5, -0.25", NULL, "f32", "round-nearest-afz(a)", {1, 2, -3, -0.0}},
        {"f32", "7, -7, 1, 5", "2, 2, 0, inf", "f32", "remainder(a, b)", {1, -1, NAN, 5}},
        {"f32", "-inf, inf, 0, nan", NULL, "f32", "logistic(a)", {0, 1, 0.5, NAN}},
    };
    check_examples(device, examples, COUNT_OF(examples));
}

DEVICE_TEST(semantics, conversions_round_once_and_saturate) {
    static const struct example examples[] = {
        {"f32", "nan, 300, -300, -1.9", NULL, "s8", "convert(a)", {0, 127, -128, -1}},
        {"f32", "nan, 5e9, -1, 1.9", NULL, "u32", "convert(a)", {0, 4294967295.0, 0, 1}},
        {"s32", "128, 256, -129, 7", NULL, "s8", "convert(a)", {-128, 0, 127, 7}},
        {"f32", "nan, 0.25, -0, 0", NULL, "pred", "convert(a)", {1, 1, 0, 0}},
        {"f32",
         "65519, 65520, 2049, 2051",
         NULL,
         "f16",
         "convert(a)",
         {65504, INFINITY, 2048, 2052}},
        {"f32", "464, 465, -inf, 0.0009765625", NULL, "f8e4m3fn", "convert(a)", {448, NAN, NAN, 0}},
        {"f32",
         "61439, 61440, -0, 1.125",
         NULL,
         "f8e5m2",
         "convert(a)",
         {57344, INFINITY, -0.0, 1}},
        {"f32", "247, 248, -0, inf", NULL, "f8e4m3fnuz", "convert(a)", {240, NAN, 0, NAN}},

        /* If they were rounded to f32 first, the first two values would become ties and round
         * down. */
        {"f64",
         "257.000000001, 1.00390625000001, 257, 259",
         NULL,
         "bf16",
         "convert(a)",
         {258, 1.0078125, 256, 260}},
        {"s32",
         "33685505, -33685505, 257, 259",
         NULL,
         "bf16",
         "convert(a)",
         {33816576, -33816576, 256, 260}},

        {"f32",
         "1, -2, inf, -0",
         NULL,
         "u32",
         "bitcast-convert(a)",
         {0x3f800000, 0xc0000000, 0x7f800000, 0x80000000}},
        {"f32",
         "65520, 0.00003, 2049, -1e-9",
         NULL,
         "f32",
         "reduce-precision(a), exponent_bits=5, mantissa_bits=10",
         {INFINITY, 0, 2048, -0.0}},
    };
    check_examples(device, examples, COUNT_OF(examples));
}

DEVICE_TEST(semantics, mulhi_gives_the_upper_half_of_a_product) {
    static const struct example examples[] = {
        {"s4", "-8, -8, 7, -1", "-8, 7, 7, 1", "s4", "mulhi(a, b)", {4, -4, 3, -1}},
        {"u8", "255, 16, 15, 128", "255, 16, 17, 3", "u8", "mulhi(a, b)", {254, 1, 0, 1}},
        {"s32",
         "-2147483648, 65536, -1, -1",
         "-2147483648, -65537, 1, -1",
         "s32",
         "mulhi(a, b)",
         {0x1p30, -2, -1, 0}},
        {"s64",
         "-9223372036854775808, 4294967296, -1, -1",
         "6, 4294967296, 1, -1",
         "s64",
         "mulhi(a, b)",
         {-3, 1, -1, 0}},
        {"u64",
         "18446744073709551615, 9223372036854775808, 1, 0",
         "1000, 6, 1, 5",
         "u64",
         "mulhi(a, b)",
         {999, 3, 0, 0}},
    };
    check_examples(device, examples, COUNT_OF(examples));
}

DEVICE_TEST(semantics, next_after_steps_in_its_own_type) {
    static const struct example examples[] = {
        {"f64",
         "1, 1, 0, 1",
         "2, 0, -0, nan",
         "f64",
         "next-after(a, b)",
         {1 + 0x1p-52, 1 - 0x1p-53, -0.0, NAN}},
        {"f32",
         "1, -1, 0, inf",
         "2, 0, -1, 0",
         "f32",
         "next-after(a, b)",
         {1 + 0x1p-23, -1 + 0x1p-24, -0x1p-149, 0x1p128 - 0x1p104}},
        {"bf16",
         "1, 1, -1, 0",
         "2, 0, -2, 1",
         "bf16",
         "next-after(a, b)",
         {1 + 0x1p-7, 1 - 0x1p-8, -1 - 0x1p-7, 0x1p-133}},
        {"f16",
         "65504, -inf, -6e-8, 3",
         "inf, 0, 1, 3",
         "f16",
         "next-after(a, b)",
         {INFINITY, -65504, -0.0, 3}},
        {"f8e4m3fn",
         "416, 448, 0, nan",
         "448, 0, -1, 1",
         "f8e4m3fn",
         "next-after(a, b)",
         {448, 416, -0x1p-9, NAN}},
        {"f8e4m3fnuz",
         "-0.0009765625, 0, 1, 240",
         "1, -1, 2, 0",
         "f8e4m3fnuz",
         "next-after(a, b)",
         {0, -0x1p-10, 1.125, 224}},
    };
    check_examples(device, examples, COUNT_OF(examples));
}

DEVICE_TEST(semantics, special_functions_have_the_poles_of_xla) {
    static const struct example examples[] = {
        {"f32", "1, -1, 1.5, -0", NULL, "f32", "erf-inv(a)", {INFINITY, -INFINITY, NAN, -0.0}},
        {"f32", "0, -3, inf, -inf", NULL, "f32", "digamma(a)", {NAN, NAN, INFINITY, NAN}},
        {"f32", "-0, inf, -inf, nan", NULL, "f32", "bessel-i1e(a)", {-0.0, 0, -0.0, NAN}},
        {"f32", "1, 0.5, 2.5, 2", "3, 3, -0.5, inf", "f32", "zeta(a, b)", {INFINITY, NAN, NAN, 0}},
        {"f32", "2, 3, 2, 3", "0, 0, -4, -4", "f32", "zeta(a, b)", {INFINITY, NAN, INFINITY, NAN}},
        {"f32",
         "-1, 1.5, 1, 2",
         "1, 1, -2, -2",
         "f32",
         "polygamma(a, b)",
         {NAN, NAN, INFINITY, NAN}},
    };
    check_examples(device, examples, COUNT_OF(examples));
}

/* The values are SciPy's, except for the last row: a sum of exact fractions, the reflection formula
 * twice, and the leading term 1 / x. */
DEVICE_TEST(semantics, special_functions_match_known_values) {
    static const struct example examples[] = {
        {"f64",
         "1e-20, -0.3, 0.75, 0.9999999999990905",
         NULL,
         "f64",
         "erf-inv(a)",
         {8.86226925452758e-21, -0.2724627147267544, 0.8134198475976184, 5.05125408524939}},
        {"f64",
         "0.001, 1, -2.25, 1e6",
         NULL,
         "f64",
         "digamma(a)",
         {-1000.5755719318103, -0.5772156649015329, 4.158583564657972, 13.81551005796419}},
        {"f64",
         "0.001, -1.5, 19.5, 1000",
         NULL,
         "f64",
         "bessel-i1e(a)",
         {0.0004995003123542213, -0.21903938742092574, 0.08857608609431485, 0.01261093025692863}},
        {"f64",
         "1.0625, 2, 3, 30",
         "1, 1e6, -2.75, 12.5",
         "f64",
         "zeta(a, b)",
         {16.581747646655018, 1.0000005000001667e-06, 62.0588265298576, 1.3776953629193717e-33}},
        {"f64",
         "0, 1, 2, 7",
         "3.5, 0.25, -1.25, 40",
         "f64",
         "polygamma(a, b)",
         {1.103156640645243, 17.197329154507113, 123.72136678366235, 4.791858124427684e-09}},
        {"f64",
         "255, 1, 2, 1",
         "100, -1000000000.5, -2.5, 1e300",
         "f64",
         "polygamma(a, b)",
         {3.6361576752731765e-08, 9.869604400089358, -0.1082040516417274, 1e-300}},
    };
    check_examples_within(device, examples, COUNT_OF(examples), 1e-13);
}

DEVICE_TEST(semantics, elements_move_as_specified) {
    struct trial trial = begin_trial(
        device, parse("x = s32[2,3] constant({{1, 2, 3}, {4, 5, 6}})\n"
                      "nine = s32[] constant(9)\n"
                      "padded = s32[2,5] pad(x, nine), padding=0_0x-1_1_1\n"
                      "reversed = s32[2,3] reverse(x), dimensions={1}\n"
                      "counted = s32[2,2] iota(), iota_dimension=0\n"
                      "joined = s32[2,5] concatenate(reversed, counted), dimensions={1}\n"
                      "turned = s32[3,2] transpose(x), dimensions={1,0}\n"
                      "flat = s32[6] reshape(turned)\n"
                      "picked = s32[2] slice(flat), slice={[1:6:3]}\n"
                      "bytes = u8[2] constant({33, 248})\n"
                      "nibbles = s4[2,2] bitcast-convert(bytes)\n"
                      "ROOT all = (s32[2,5], s32[2,5], s32[2], s4[2,2]) tuple(padded, joined, "
                      "picked, nibbles)"));

    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 9, 2, 9, 3, 9, 9, 5, 9, 6, 9);
    EXPECT_VALUES(&trial, 1, 3, 2, 1, 0, 0, 6, 5, 4, 1, 1);
    EXPECT_VALUES(&trial, 2, 4, 3);
    EXPECT_VALUES(&trial, 3, 1, 2, -8, -1);
    trial_release(&trial);
}

DEVICE_TEST(semantics, the_dot_family_on_small_numbers) {
    struct trial trial = begin_trial(
        device,
        parse(
            "a = f32[2,2] constant({{2, 7}, {1, 4}})\n"
            "b = f32[2,2] constant({{2, 4}, {5, 10}})\n"
            "product = f32[2,2] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={1}\n"
            "solved = f32[2,2] triangular-solve(a, b), left_side=true, lower=true\n"
            "rows = f32[2,1] constant({{1}, {10}})\n"
            "depth = f32[2,1] constant({{1}, {0.5}})\n"
            "scaled = f32[2,2] scaled-dot(a, b, rows, depth), lhs_contracting_dims={1}, "
            "rhs_contracting_dims={0}\n"
            "sizes = s32[2] constant({1, 1})\n"
            "ragged = f32[2,2,2] ragged-dot(a, b, sizes), lhs_contracting_dims={1}, "
            "rhs_contracting_dims={0}, lhs_ragged_dims={1}\n"
            "bytes = s8[2] constant({100, 100})\n"
            "wrapped = s8[] dot(bytes, bytes), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n"
            "ROOT all = (f32[2,2], f32[2,2], f32[2,2], f32[2,2,2], s8[]) tuple(product, solved, "
            "scaled, ragged, wrapped)"));

    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 8, 20, 30, 75);
    EXPECT_VALUES(&trial, 1, 1, 2, 1, 2);
    EXPECT_VALUES(&trial, 2, 21.5, 43, 120, 240);
    EXPECT_VALUES(&trial, 3, 4, 8, 2, 4, 35, 70, 20, 40);
    EXPECT_VALUES(&trial, 4, 20000 % 256);
    trial_release(&trial);
}
