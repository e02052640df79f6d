#include <math.h>

#include "base/numbers.h"
#include "tests/data/support.h"

/* Compares the vectors [100, actual] and [100, expected]. */
static dotrt_error *compare_pair(dotrt_type type, double actual, double expected,
                                 double tolerance) {
    dotrt_arrays *sides[2];

    for (int i = 0; i < 2; i++) {
        sides[i] = one_array(with_strides(matrix_of(type, 1, 2), 1, 1 + i));
        set_value(sides[i], 0, 0, 100);
        set_value(sides[i], 0, 1, i == 0 ? actual : expected);
    }

    dotrt_error *error = dotrt_arrays_compare(sides[0], sides[1], tolerance);
    dotrt_arrays_release(sides[0]);
    dotrt_arrays_release(sides[1]);
    return error;
}

Test(compare, names_the_element_both_values_and_the_bound) {
    expect_success(compare_pair(DOTRT_F32, 1.5, 1, 0.01));
    expect_failure(compare_pair(DOTRT_F32, 2.5, 1, 0.01), DOTRT_MISMATCH,
                   "parameter 0 ('x'): element [0,1] is 2.5, but 1 is expected; the bound is 1, "
                   "from a tolerance of 0.01 and a scale of 100; 1 of 2 elements differ");
}

Test(compare, takes_the_default_tolerance_from_the_type) {
    static const struct {
        dotrt_type type;
        double bound;
    } cases[] = {
        {DOTRT_F64, 1e-10}, {DOTRT_C128, 1e-10}, {DOTRT_F32, 2e-2},    {DOTRT_C64, 2e-2},
        {DOTRT_F16, 0.39},  {DOTRT_BF16, 3.1},   {DOTRT_F8E4M3FN, 12}, {DOTRT_F8E5M2, 24},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_success(compare_pair(cases[i].type, 0.8 * cases[i].bound, 0, -1));
        expect_failure(compare_pair(cases[i].type, 1.2 * cases[i].bound, 0, -1), DOTRT_MISMATCH,
                       "element [0,1]");
    }
}

Test(compare, matches_special_values_only_with_themselves) {
    static const double values[] = {NAN, INFINITY, -INFINITY, 0};

    for (int a = 0; a < COUNT_OF(values); a++) {
        for (int e = 0; e < COUNT_OF(values); e++) {
            dotrt_error *error = compare_pair(DOTRT_F32, values[a], values[e], 1e30);
            cr_expect_eq(dotrt_error_code(error), a == e ? DOTRT_OK : DOTRT_MISMATCH);
            dotrt_error_free(error);
        }
    }
}

Test(compare, keeps_an_infinity_out_of_the_bound) {
    dotrt_arrays *actual = one_array(vector_of(DOTRT_C64, 2));
    dotrt_arrays *expected = one_array(vector_of(DOTRT_C64, 2));
    set_value(actual, 0, 0, INFINITY);
    set_value(expected, 0, 0, INFINITY);
    ((float *)dotrt_arrays_data(actual, 0))[3] = 1;

    expect_failure(dotrt_arrays_compare(actual, expected, -1), DOTRT_MISMATCH, "[1] is (0, 1)");
    dotrt_arrays_release(actual);
    dotrt_arrays_release(expected);
}

Test(compare, needs_equal_integers_whatever_the_tolerance) {
    expect_success(compare_pair(DOTRT_S64, -7, -7, 0));
    expect_failure(compare_pair(DOTRT_S64, -7, -8, 1), DOTRT_MISMATCH,
                   "is -7, but -8 is expected; they must be equal");
}

Test(compare, refuses_arrays_that_are_not_alike) {
    dotrt_arrays *floats = one_array(vector_of(DOTRT_F32, 2));
    dotrt_arrays *integers = one_array(vector_of(DOTRT_S32, 2));
    dotrt_arrays *pair = two_arrays(vector_of(DOTRT_F32, 2), vector_of(DOTRT_F32, 2));

    expect_failure(dotrt_arrays_compare(floats, integers, 0), DOTRT_INVALID,
                   "it is f32[2], but the expected array is s32[2]");
    expect_failure(dotrt_arrays_compare(pair, floats, 0), DOTRT_INVALID, "2 arrays, but 1");
    expect_failure(dotrt_arrays_compare(floats, floats, NAN), DOTRT_INVALID, "must be finite");

    dotrt_arrays_release(floats);
    dotrt_arrays_release(integers);
    dotrt_arrays_release(pair);
}

enum {
    SIDE = 48
};

static dotrt_arrays *random_matrix(dotrt_type type, uint64_t seed) {
    dotrt_arrays *matrix = one_array(matrix_of(type, SIDE, SIDE));
    expect_success(dotrt_arrays_randomize(matrix, seed, 0));
    return matrix;
}

/* Each pattern transforms a normally distributed value, given the value's row and column. */
static double one_outlier(double value, int row, int column) {
    return row + column == 0 ? 3e4 : value;
}

static double causal_mask(double value, int row, int column) {
    return column > row ? -1e9 : value;
}

static double nearly_all_masked(double value, int row, int column) {
    return row == SIDE - 1 && column < 4 ? value / 100 : value - 1e4;
}

static double mask_alone(double value, int row, int column) {
    return column > row ? -1e9 : 0 * value;
}

static double falling_rows(double value, int row, int column) {
    (void)column;
    return ldexp(value, -row);
}

static double rising_columns(double value, int row, int column) {
    (void)row;
    return ldexp(value, column);
}

/* No row or column has a gap in its magnitudes. */
static double smooth_spread(double value, int row, int column) {
    return copysign(exp2((row + column + 6) % SIDE * 0.8 - 20), value);
}

/* The element that is wrong is among the smallest: the second of the last row. */
Test(compare, large_values_hide_no_error_in_small_ones) {
    static const struct {
        double (*pattern)(double value, int row, int column);
        double error;
    } cases[] = {{one_outlier, 2},    {causal_mask, 2},        {nearly_all_masked, 0.02},
                 {mask_alone, 1},     {falling_rows, 0x1p-45}, {rising_columns, 8},
                 {smooth_spread, 0.1}};
    static const dotrt_type types[] = {DOTRT_BF16, DOTRT_F32, DOTRT_F64, DOTRT_C64};
    int wrong = (SIDE - 1) * SIDE + 1;

    for (int c = 0; c < COUNT_OF(cases) * COUNT_OF(types); c++) {
        dotrt_type type = types[c % COUNT_OF(types)];
        int kind = c / COUNT_OF(types);
        dotrt_arrays *actual = random_matrix(type, 1), *expected = random_matrix(type, 1);

        for (int i = 0; i < SIDE * SIDE; i++) {
            double value = cases[kind].pattern(value_at(expected, 0, i), i / SIDE, i % SIDE);
            set_value(expected, 0, i, value);
            set_value(actual, 0, i, value * (1 + type_roundoff(type)));
        }
        expect_success(dotrt_arrays_compare(actual, expected, -1));

        set_value(actual, 0, wrong, value_at(expected, 0, wrong) + cases[kind].error);
        expect_failure(dotrt_arrays_compare(actual, expected, -1), DOTRT_MISMATCH,
                       "element [47,1]");
        dotrt_arrays_release(actual);
        dotrt_arrays_release(expected);
    }
}

/* Compares A times its transpose, summed in f32, with the same summed in f64. */
static void expect_product_to_pass(dotrt_arrays *a, double least) {
    dotrt_arrays *actual = random_matrix(DOTRT_F32, 0), *expected = random_matrix(DOTRT_F32, 0);
    const float *values = dotrt_arrays_data(a, 0);

    for (int i = 0; i < SIDE * SIDE; i++) {
        float narrow = 0;
        double wide = 0;

        for (int k = 0; k < SIDE; k++) {
            narrow += values[i / SIDE * SIDE + k] * values[i % SIDE * SIDE + k];
            wide += (double)values[i / SIDE * SIDE + k] * values[i % SIDE * SIDE + k];
        }
        set_value(actual, 0, i, fmax(narrow, least));
        set_value(expected, 0, i, fmax(wide, least));
    }

    expect_success(dotrt_arrays_compare(actual, expected, -1));
    dotrt_arrays_release(actual);
    dotrt_arrays_release(expected);
}

Test(compare, products_with_cancellation_pass) {
    for (int seed = 0; seed < 60; seed++) {
        dotrt_arrays *a = random_matrix(DOTRT_F32, seed);
        for (int i = 0; i < SIDE * SIDE; i++)
            set_value(a, 0, i, ldexp(value_at(a, 0, i), seed - 30));

        expect_product_to_pass(a, -INFINITY);
        expect_product_to_pass(a, 0);

        /* The rows of a cosine transform are orthogonal, so all but the diagonal cancels wholly. */
        for (int row = 0; row < SIDE; row++) {
            for (int k = 0; k < SIDE; k++)
                set_value(a, 0, row * SIDE + k,
                          ldexp(cos(M_PI * (k + 0.5) * row / SIDE), -seed / 2));
        }
        expect_product_to_pass(a, -INFINITY);
        dotrt_arrays_release(a);
    }
}
