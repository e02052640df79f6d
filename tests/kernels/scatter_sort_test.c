/* The kernels of scatters, scans and sorts, at the sizes where each takes another path. The same
 * programs also run on the CPU. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

#define EVERYWHERE(suite, name)                                                                    \
    TEST_ON(cpu, suite, name)                                                                      \
    KERNEL_TEST(suite, name)

#define INTO_ROWS                                                                                  \
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "         \
    "index_vector_dim=1"

static void check_text(dotrt_device *device, const char *text) {
    check_program(device, parse("%s", text));
}

/* ---- Scatters ---- */

EVERYWHERE(scatters, drop_what_is_out_of_range_and_combine_the_rest) {
    static const struct {
        const char *combiner;
        double expected[3];
    } cases[] = {
        {"assign", {5, 20, 7}},
        {"add", {15, 20, 39}},
        {"multiply", {50, 20, 420}},
        {"minimum", {5, 20, 2}},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct trial trial = begin_trial(
            device, parse("x = f32[3] constant({10, 20, 30})\n"
                          "i = s64[6] constant({2, -1, 3, 0, 4294967296, 2})\n"
                          "u = f32[6] constant({2, 3, 4, 5, 6, 7})\n"
                          "y = scatter(x, i, u), inserted_window_dims={0}, index_vector_dim=1, "
                          "scatter_dims_to_operand_dims={0}, to_apply=%s",
                          cases[i].combiner));
        ASSERT_OK(trial_check(&trial, NULL));
        expect_values(&trial, 0, cases[i].expected, 3);
        trial_release(&trial);
    }
}

EVERYWHERE(scatters, keep_the_part_of_a_window_that_is_in_range) {
    struct trial trial = begin_trial(
        device,
        parse("x = s32[5] constant({0, 0, 0, 0, 0})\ni = s32[3,1] constant({{-1}, {1}, {3}})\n"
              "u = s32[3,3] constant({{1, 2, 3}, {10, 20, 30}, {100, 200, 300}})\n"
              "y = scatter(x, i, u), update_window_dims={1}, index_vector_dim=1, "
              "scatter_dims_to_operand_dims={0}, to_apply=add"));

    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 2, 13, 20, 130, 200);
    trial_release(&trial);
}

EVERYWHERE(scatters, do_not_wrap_a_huge_unsigned_index_into_range) {
    for (int rows = 2; rows <= 100; rows += 98) {
        struct trial trial = begin_trial(
            device, parse("x = s32[3] constant({1, 2, 3})\nu = s32[%d,2] parameter(0)\n"
                          "huge = u64[] constant(18446744073709551615)\n"
                          "i = u64[%d,1] broadcast(huge)\n"
                          "y = scatter(x, i, u), update_window_dims={1}, index_vector_dim=1, "
                          "scatter_dims_to_operand_dims={0}, to_apply=add",
                          rows, rows));
        ASSERT_OK(trial_check(&trial, NULL));
        EXPECT_VALUES(&trial, 0, 1, 2, 3);
        trial_release(&trial);
    }
}

/* 40 rows are searched, and the others are sorted. 1,500 rows make runs of many chunks. */
EVERYWHERE(scatters, match_the_reference_with_many_collisions) {
    static const char *const combiners[] = {"assign", "add", "maximum"};
    static const int rows[] = {40, 300, 1500};

    for (int i = 0; i < COUNT_OF(rows) * COUNT_OF(combiners); i += 2) {
        int count = rows[i / COUNT_OF(combiners)];
        struct trial trial = begin_trial(
            device,
            parse("x = bf16[5,16] parameter(0)\ni = s32[%d] parameter(1)\n"
                  "u = bf16[%d,16] parameter(2)\ny = scatter(x, i, u), " INTO_ROWS ", to_apply=%s",
                  count, count, combiners[i % COUNT_OF(combiners)]));

        for (int row = 0; row < count; row++)
            set_element(&trial, 1, row, row % 3 == 0 ? 2 : row * row % 7 - 1);
        ASSERT_OK(trial_check(&trial, NULL));
        trial_release(&trial);
    }
}

/* Each row fills two warps, which search the later rows together. */
EVERYWHERE(scatters, assign_the_last_of_many_wide_rows) {
    struct trial trial = begin_trial(
        device, parse("x = f32[2,60,128] parameter(0)\ni = s64[100] parameter(1)\n"
                      "u = f32[2,100,128] parameter(2)\n"
                      "y = scatter(x, i, u), update_window_dims={0,2}, inserted_window_dims={1}, "
                      "scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=assign"));

    for (int row = 0; row < 100; row++)
        set_element(&trial, 1, row, row * row % 67 - 2);
    ASSERT_OK(trial_check(&trial, NULL));
    trial_release(&trial);
}

EVERYWHERE(scatters, sort_indices_of_several_components_in_each_batch) {
    struct trial trial = begin_trial(
        device, parse("x = s32[2,4,5] parameter(0)\ni = s8[2,90,2] parameter(1)\n"
                      "u = s32[2,2,90] parameter(2)\n"
                      "y = scatter(x, i, u), update_window_dims={0}, inserted_window_dims={1}, "
                      "scatter_dims_to_operand_dims={2,1}, input_batching_dims={0}, "
                      "scatter_indices_batching_dims={0}, index_vector_dim=2, to_apply=add"));

    for (int i = 0; i < 2 * 90 * 2; i++)
        set_element(&trial, 1, i, i * i / 3 % 9 - 2);
    ASSERT_OK(trial_check(&trial, NULL));
    trial_release(&trial);
}

Test(scatters, update_an_aliased_cache_with_one_launch) {
    json_t *plan = explain(
        "cuda",
        parse("HloModule m, input_output_alias={ {}: (0, {}) }\nENTRY e {\n"
              "cache = bf16[4096,1024] parameter(0)\ni = s64[32] parameter(1)\n"
              "u = bf16[32,1024] parameter(2)\nROOT y = scatter(cache, i, u), " INTO_ROWS "\n}"));

    cr_assert_eq(thunk_count(plan), 1);
    cr_expect_str_eq(thunk_text(plan, 0, "kind"), "scatter");
    json_decref(plan);
}

/* ---- Scans ---- */

EVERYWHERE(scans, count_along_every_kind_of_row) {
    static const struct {
        int rows, columns, along;
    } cases[] = {
        {3, 2, 1}, {70, 13, 1}, {5, 1024, 1}, {2, 9001, 1}, {37, 40, 0}, {700, 33, 0}, {5000, 3, 0},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        int columns = cases[i].columns, along = cases[i].along;
        struct trial trial = begin_trial(
            device, parse("x = f32[%d,%d] parameter(0)\ny = cumulative(x), dimensions={%d}, "
                          "to_apply=add",
                          cases[i].rows, columns, along));
        int count = cases[i].rows * columns, step = along == 0 ? columns : 1, wrong = 0;

        for (int at = 0; at < count; at++)
            set_element(&trial, 0, at, at % 5);
        run_trial(&trial);

        for (int at = 0; at < count; at++) {
            bool is_first = along == 0 ? at < columns : at % columns == 0;
            double before = is_first ? 0 : element_of(&trial, DOTRT_RESULTS, 0, at - step);
            wrong += element_of(&trial, DOTRT_RESULTS, 0, at) != before + at % 5;
        }
        cr_expect_eq(wrong, 0, "case %d", i);
        trial_release(&trial);
    }
}

EVERYWHERE(scans, match_the_reference_with_other_reducers) {
    check_text(device, "a = bf16[3,300] parameter(0)\nb = s8[2,600] parameter(1)\n"
                       "c = c64[4,9] parameter(2)\n"
                       "x = cumulative(a), dimensions={1}, to_apply=maximum\n"
                       "y = cumulative(b), dimensions={1}, to_apply=xor\n"
                       "z = cumulative(c), dimensions={1}, to_apply=multiply\n"
                       "ROOT t = tuple(x, y, z)");
}

/* ---- Sorts ---- */

EVERYWHERE(sorts, follow_the_total_order_and_keep_ties_in_place) {
    struct trial trial =
        begin_trial(device, parse("x = f32[8] constant({1, nan, 0, -inf, -0, 1, -nan, inf})\n"
                                  "up = argsort(x), dimensions={0}\n"
                                  "down = argsort(x), dimensions={0}, descending=true, k=4\n"
                                  "ROOT t = tuple(up, down)"));

    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 6, 3, 4, 2, 0, 5, 7, 1);
    EXPECT_VALUES(&trial, 1, 1, 7, 0, 5);
    trial_release(&trial);
}

/* Narrow keys have many ties. The long rows have several tiles. */
EVERYWHERE(sorts, match_the_reference_for_rows_of_every_length) {
    static const char *const shapes[] = {"f32[70,5]", "s64[3,200]", "f64[2,1500]", "s8[2,2500]",
                                         "bf16[1,9300]"};

    for (int i = 0; i < COUNT_OF(shapes); i++)
        check_program(device, parse("x = %s parameter(0)\ny = argsort(x), dimensions={1}, "
                                    "descending=%s",
                                    shapes[i], i % 2 ? "true" : "false"));
}

/* The keys follow from their positions, so a counting sort gives the expected order. */
EVERYWHERE(sorts, go_by_digits_if_the_keys_are_many) {
    enum {
        LENGTH = 132001,
        MODULUS = 256
    };
    struct trial trial = begin_trial(device, parse("x = bf16[2,%d] parameter(0)\n"
                                                   "y = argsort(x), dimensions={1}, k=70000",
                                                   LENGTH));
    int wrong = 0;

    for (int at = 0; at < 2 * LENGTH; at++)
        set_element(&trial, 0, at, at * 77 % MODULUS - 100);
    run_trial(&trial);

    for (int row = 0; row < 2; row++) {
        for (int key = 0, rank = 0; rank < 70000; key++) {
            for (int at = 0; at < LENGTH && rank < 70000; at++) {
                if ((row * LENGTH + at) * 77 % MODULUS == key)
                    wrong += element_of(&trial, DOTRT_RESULTS, 0, row * 70000 + rank++) != at;
            }
        }
    }
    cr_expect_eq(wrong, 0);
    trial_release(&trial);
}

EVERYWHERE(sorts, find_the_top_k) {
    static const struct {
        const char *shape;
        int k;
    } cases[] = {
        {"f32[9,60]", 4},    {"f32[5,128]", 8},     {"f16[2,700]", 1},    {"f32[2,33000]", 50},
        {"u64[1,4100]", 20}, {"pred[2,5000]", 100}, {"s32[1,5000]", 300}, {"f32[1,5000]", 2000},
    };

    for (int i = 0; i < COUNT_OF(cases); i++)
        check_program(device, parse("x = %s parameter(0)\ny = sort(x), dimensions={1}, "
                                    "descending=true, k=%d\nat = argsort(x), dimensions={1}, "
                                    "descending=true, k=%d\nROOT t = tuple(y, at)",
                                    cases[i].shape, cases[i].k, cases[i].k));
}

EVERYWHERE(sorts, serve_every_size_of_a_named_dimension) {
    static const int64_t sizes[] = {4500, 4097, 700, 65, 64, 3};
    struct trial trial = {
        device, parse("i = s32[n<=4500] parameter(0)\nu = s32[n<=4500,2] parameter(1)\n"
                      "x = s32[9,2] parameter(2)\n"
                      "all = sort(i), dimensions={0}\nfew = argsort(i), dimensions={0}, k=3\n"
                      "y = scatter(x, all, u), " INTO_ROWS ", to_apply=add\n"
                      "ROOT t = tuple(all, few, y)")};

    for (int i = 0; i < COUNT_OF(sizes); i++) {
        trial.binding.sizes = &(dotrt_size){"n", sizes[i]};
        trial.binding.size_count = 1;
        ASSERT_OK(trial_begin(&trial, 1));
        ASSERT_OK(trial_check(&trial, NULL));
        trial_reset(&trial);
    }
    trial_release(&trial);
}
