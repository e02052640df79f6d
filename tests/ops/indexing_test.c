/* Gathers, dynamic slices and updates, argmax, reducers and loops, with values from arithmetic. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

#include "tests/support/random_program.h"

#define TABLE "table = f32[3,2] constant({{10, 11}, {20, 21}, {30, 31}})\n"

static struct trial run_text(dotrt_device *device, const char *text) {
    struct trial trial = begin_trial(device, parse("%s", text));
    ASSERT_OK(trial_check(&trial, NULL));
    return trial;
}

static void set_elements(struct trial *trial, int parameter, const double *values, int count) {
    for (int i = 0; i < count; i++)
        set_element(trial, parameter, i, values[i]);
}

static int count_kind(const json_t *plan, const char *kind) {
    int count = 0;
    for (size_t i = 0; i < thunk_count(plan); i++)
        count += strcmp(thunk_text(plan, i, "kind"), kind) == 0;
    return count;
}

DEVICE_TEST(indexing, a_gather_clamps_its_indices) {
    struct trial trial = begin_trial(
        device,
        parse(TABLE
              "rows = s32[4] parameter(0)\n"
              "ROOT y = f32[4,2] gather(table, rows), offset_dims={1}, collapsed_slice_dims={0}, "
              "start_index_map={0}, index_vector_dim=1, slice_sizes={1,2}"));

    set_elements(&trial, 0, (double[]){1, -5, 2147483647, 0}, 4);
    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 20, 21, 10, 11, 30, 31, 10, 11);
    trial_release(&trial);
}

DEVICE_TEST(indexing, a_batching_dimension_pairs_rows_with_their_indices) {
    struct trial trial = run_text(
        device, TABLE "columns = u64[3,1] constant({{1}, {0}, {18446744073709551615}})\n"
                      "ROOT y = f32[3] gather(table, columns), collapsed_slice_dims={1}, "
                      "start_index_map={1}, operand_batching_dims={0}, "
                      "start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1,1}");

    EXPECT_VALUES(&trial, 0, 11, 20, 31);
    trial_release(&trial);
}

DEVICE_TEST(indexing, a_window_stays_inside_its_array) {
    struct trial trial = begin_trial(
        device,
        parse(
            TABLE
            "at = s32[] parameter(0)\nbefore = s32[] constant(-7)\n"
            "ones = f32[2,1] constant({{1}, {2}})\n"
            "cut = f32[2,1] dynamic-slice(table, at, before), dynamic_slice_sizes={2,1}\n"
            "put = f32[3,2] dynamic-update-slice(table, ones, at, at)\nROOT t = tuple(cut, put)"));

    fill_parameter(&trial, 0, 2);
    ASSERT_OK(trial_check(&trial, NULL));
    EXPECT_VALUES(&trial, 0, 20, 30);
    EXPECT_VALUES(&trial, 1, 10, 11, 20, 1, 30, 2);
    trial_release(&trial);
}

static const char *const cache_text =
    "HloModule cache, input_output_alias={ {}: (0, {}) }\nENTRY main {\n"
    "cache = f32[2,64,8] parameter(0)\nrow = f32[1,1,8] parameter(1)\nat = s32[] parameter(2)\n"
    "zero = s32[] constant(0)\none = s32[] constant(1)\n"
    "first = dynamic-update-slice(cache, row, zero, at, zero)\n"
    "layer = dynamic-slice(first, zero, zero, zero), dynamic_slice_sizes={1,64,8}\n"
    "mixed = einsum(layer, row), equation=\"ljk,lik->lik\"\n"
    "ROOT second = dynamic-update-slice(first, mixed, one, at, zero)\n}";

Test(indexing, a_chain_of_updates_of_an_aliased_parameter_copies_nothing) {
    json_t *plan = explain("cuda", parse("%s", cache_text));

    cr_expect_eq(count_kind(plan, "update"), 2);
    cr_expect_eq(count_kind(plan, "copy") + count_kind(plan, "gather"), 0);
    cr_expect_lt(plan_number(plan, "temp_bytes"), (int64_t)sizeof(float[64][8]));
    json_decref(plan);
}

DEVICE_TEST(indexing, an_aliased_parameter_is_updated_at_any_alignment) {
    for (uint64_t shifted = 0; shifted < 2; shifted++) {
        struct trial trial = begin_trial(device, parse("%s", cache_text));
        trial.shifted = shifted;

        fill_parameter(&trial, 0, 1);
        fill_parameter(&trial, 1, 2);
        fill_parameter(&trial, 2, 5);
        run_trial(&trial);

        for (int at = 0; at < 2 * 64 * 8; at++) {
            double written = at < 64 * 8 ? 2 : (63 + 2) * 2;
            cr_assert_eq(element_of(&trial, DOTRT_RESULTS, 0, at), at / 8 % 64 == 5 ? written : 1);
        }
        trial_release(&trial);
    }
}

DEVICE_TEST(indexing, one_executable_gathers_any_number_of_rows) {
    struct trial trial = {
        device, parse(TABLE "rows = s32[n<=9] parameter(0)\n"
                            "y = gather(table, rows), offset_dims={1}, collapsed_slice_dims={0}, "
                            "start_index_map={0}, index_vector_dim=1, slice_sizes={1,2}\n"
                            "best = argmax(y), dimensions={0}\nROOT t = tuple(y, best)")};

    for (int count = 1; count <= 9; count++) {
        dotrt_size size = {"n", count};
        trial_reset(&trial);
        trial.binding = (dotrt_binding){.sizes = &size, .size_count = 1};
        ASSERT_OK(trial_begin(&trial, 0));

        fill_parameter(&trial, 0, 0);
        set_element(&trial, 0, count - 1, 2);
        run_trial(&trial);

        cr_expect_eq(element_of(&trial, DOTRT_RESULTS, 0, 2 * count - 1), 31);
        EXPECT_VALUES(&trial, 1, count - 1, count - 1);
    }
    trial_release(&trial);
}

TEST_ON(emulator, indexing, random_programs_match_the_reference)
TEST_ON(mimic, indexing, random_programs_match_the_reference)
DEVICE_TEST(indexing, random_programs_match_the_reference) {
    bool compiles = strcmp(device->target.name, "cuda") == 0;
    struct tally tally = {0};

    for (uint64_t seed = 0; seed < (!compiles ? 1000 : is_gpu(device) ? 100 : 15); seed++)
        ASSERT_OK(check_random_program(device, RECIPE_INDEXING, seed, &tally));
    cr_expect_lt(tally.checks.undecided, tally.checks.elements / 10);
}

/* ---- Reducers ---- */

/* As JAX writes it, with `better` for its comparison. */
#define PICKER(better)                                                                             \
    "pick { a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)\n"              \
    "j = s32[] parameter(3)  beats = pred[] compare(a, b), direction=" better "\n"                 \
    "nan = pred[] compare(a, a), direction=NE  wins = pred[] or(beats, nan)\n"                     \
    "ties = pred[] compare(a, b), direction=EQ  earlier = pred[] compare(i, j), direction=LT\n"    \
    "first = pred[] and(ties, earlier)  takes = pred[] or(wins, first)\n"                          \
    "value = f32[] select(wins, a, b)  place = s32[] select(takes, i, j)\n"                        \
    "ROOT both = (f32[], s32[]) tuple(value, place) }\n"

#define PICK(better, start, first_place)                                                           \
    PICKER(better)                                                                                 \
    "ENTRY main { x = f32[4,3] constant({{1, 7, 7}, {2, nan, nan}, {-inf, -inf, -inf}, {0, -1, "   \
    "-1}})\n"                                                                                      \
    "places = s32[4,3] iota(), iota_dimension=1\n"                                                 \
    "start = f32[] constant(" start ")  none = s32[] constant(" first_place ")\n"                  \
    "ROOT r = (f32[4], s32[4]) reduce(x, places, start, none), dimensions={1}, to_apply=pick }"

DEVICE_TEST(reducers, argmax_and_argmin_take_the_first_extreme_or_nan) {
    struct trial trial = run_text(device, PICK("GT", "-inf", "0"));
    EXPECT_VALUES(&trial, 0, 7, NAN, -INFINITY, 0);
    EXPECT_VALUES(&trial, 1, 1, 1, 0, 0);
    trial_release(&trial);

    trial = run_text(device, PICK("LT", "inf", "0"));
    EXPECT_VALUES(&trial, 0, 1, NAN, -INFINITY, -1);
    EXPECT_VALUES(&trial, 1, 0, 1, 0, 1);
    trial_release(&trial);
}

Test(reducers, an_argmax_is_one_kernel) {
    json_t *plan = explain("cuda", parse(PICK("GT", "-inf", "0")));
    cr_expect_eq(thunk_count(plan), 1);
    json_decref(plan);
}

DEVICE_TEST(reducers, other_initial_values_take_part) {
    struct trial trial = run_text(device, PICK("GT", "3", "-1"));
    EXPECT_VALUES(&trial, 0, 7, NAN, 3, 3);
    EXPECT_VALUES(&trial, 1, 1, 1, -1, -1);
    trial_release(&trial);
}

DEVICE_TEST(reducers, argmax_takes_types_without_an_infinity) {
    static const char *const types[] = {"pred",       "u4",   "s8",      "f8e4m3fn",
                                        "f8e5m2fnuz", "bf16", "f4e2m1fn"};

    for (int i = 0; i < COUNT_OF(types); i++) {
        struct trial trial = begin_trial(
            device,
            parse("x = %s[4] constant({0, 1, 0, 1})\nhigh = u8[] argmax(x), dimensions={0}\n"
                  "low = argmin(x), dimensions={0}\nROOT t = tuple(high, low)",
                  types[i]));
        run_trial(&trial);
        EXPECT_VALUES(&trial, 0, 1);
        EXPECT_VALUES(&trial, 1, 0);
        trial_release(&trial);
    }
}

/* Joining decimal digits is associative, but does not commute. */
DEVICE_TEST(reducers, a_general_reducer_keeps_the_order_of_the_elements) {
    struct trial trial = run_text(
        device,
        "func.func @main() -> (tensor<2xi32>, tensor<2xi32>) {\n"
        "%digits = stablehlo.constant dense<[[1, 9], [2, 8], [3, 7], [4, 6]]> : tensor<4x2xi32>\n"
        "%tens = stablehlo.constant dense<10> : tensor<4x2xi32>\n"
        "%zero = stablehlo.constant dense<0> : tensor<i32>\n"
        "%one = stablehlo.constant dense<1> : tensor<i32>\n"
        "%r:2 = stablehlo.reduce(%digits init: %zero), (%tens init: %one) across dimensions = [0]\n"
        ": (tensor<4x2xi32>, tensor<4x2xi32>, tensor<i32>, tensor<i32>) -> (tensor<2xi32>, "
        "tensor<2xi32>)\n"
        "reducer(%a: tensor<i32>, %b: tensor<i32>) (%p: tensor<i32>, %q: tensor<i32>) {\n"
        "%shifted = stablehlo.multiply %a, %q : tensor<i32>\n"
        "%joined = stablehlo.add %shifted, %b : tensor<i32>\n"
        "%scale = stablehlo.multiply %p, %q : tensor<i32>\n"
        "stablehlo.return %joined, %scale : tensor<i32>, tensor<i32> }\n"
        "return %r#0, %r#1 : tensor<2xi32>, tensor<2xi32> }");

    EXPECT_VALUES(&trial, 0, 1234, 9876);
    EXPECT_VALUES(&trial, 1, 10000, 10000);
    trial_release(&trial);
}

/* ---- Loops ---- */

/* Multiplies by each of three matrices in turn, `rounds` times. The loop's regions capture values
 * from the enclosing function. */
static dotrt_program *parse_nested_loops(int rounds) {
    return parse(
        "func.func @main(%%x: tensor<2x8xf32>, %%w: tensor<3x8x8xf32>) -> tensor<2x8xf32> {\n"
        "%%zero = stablehlo.constant dense<0> : tensor<i32>\n"
        "%%one = stablehlo.constant dense<1> : tensor<i32>\n"
        "%%three = stablehlo.constant dense<3> : tensor<i32>\n"
        "%%rounds = stablehlo.constant dense<%d> : tensor<i32>\n"
        "%%outer:2 = \"stablehlo.while\"(%%rounds, %%x) ({\n"
        "^bb0(%%left: tensor<i32>, %%y: tensor<2x8xf32>):\n"
        "%%more = stablehlo.compare GT, %%left, %%zero : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
        "stablehlo.return %%more : tensor<i1> }, {\n"
        "^bb0(%%left: tensor<i32>, %%y: tensor<2x8xf32>):\n"
        "%%inner:2 = stablehlo.while(%%i = %%zero, %%z = %%y) : tensor<i32>, tensor<2x8xf32>\n"
        "cond { %%more = stablehlo.compare LT, %%i, %%three : (tensor<i32>, tensor<i32>) -> "
        "tensor<i1>\n"
        "stablehlo.return %%more : tensor<i1> } do {\n"
        "%%cut = stablehlo.dynamic_slice %%w, %%i, %%zero, %%zero, sizes = [1, 8, 8]\n"
        ": (tensor<3x8x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x8xf32>\n"
        "%%layer = stablehlo.reshape %%cut : (tensor<1x8x8xf32>) -> tensor<8x8xf32>\n"
        "%%product = stablehlo.dot %%z, %%layer : (tensor<2x8xf32>, tensor<8x8xf32>) -> "
        "tensor<2x8xf32>\n"
        "%%next = stablehlo.add %%i, %%one : tensor<i32>\n"
        "stablehlo.return %%next, %%product : tensor<i32>, tensor<2x8xf32> }\n"
        "%%fewer = stablehlo.subtract %%left, %%one : tensor<i32>\n"
        "stablehlo.return %%fewer, %%inner#1 : tensor<i32>, tensor<2x8xf32>\n"
        "}) : (tensor<i32>, tensor<2x8xf32>) -> (tensor<i32>, tensor<2x8xf32>)\n"
        "return %%outer#1 : tensor<2x8xf32> }",
        rounds);
}

DEVICE_TEST(loops, each_iteration_takes_its_own_slice) {
    for (int rounds = 0; rounds <= 2; rounds++) {
        struct trial trial = begin_trial(device, parse_nested_loops(rounds));

        fill_parameter(&trial, 0, 1);
        for (int at = 0; at < 3 * 64; at++)
            set_element(&trial, 1, at, at < 64 ? 0.25 : at < 128 ? 0.375 : 0.625);

        ASSERT_OK(trial_check(&trial, NULL));
        expect_all(&trial, 0, pow(2 * 3 * 5, rounds));
        trial_release(&trial);
    }
}

/* Each dot writes straight into the stacked result, which must have been initialised by then. */
DEVICE_TEST(loops, stacked_results_keep_every_row) {
    struct trial trial = run_text(
        device, TABLE "w = f32[2,2] constant({{0, 1}, {2, 0}})\nnone = f32[] constant(0)\n"
                      "i0 = s32[] constant(0)\ni1 = s32[] constant(1)\ni2 = s32[] constant(2)\n"
                      "x0 = slice(table), slice={[0:1], [0:2]}\n"
                      "x1 = slice(table), slice={[1:2], [0:2]}\n"
                      "x2 = slice(table), slice={[2:3], [0:2]}\n"
                      "s0 = f32[3,2] broadcast(none), dimensions={}\n"
                      "d0 = dot(x0, w), " BY_COLUMNS "\ns1 = dynamic-update-slice(s0, d0, i0, i0)\n"
                      "d1 = dot(x1, w), " BY_COLUMNS "\ns2 = dynamic-update-slice(s1, d1, i1, i0)\n"
                      "d2 = dot(x2, w), " BY_COLUMNS "\ns3 = dynamic-update-slice(s2, d2, i2, i0)\n"
                      "ROOT y = negate(s3)");

    EXPECT_VALUES(&trial, 0, -22, -10, -42, -20, -62, -30);
    trial_release(&trial);
}

Test(loops, an_inner_loop_reads_stacked_weights_in_place) {
    json_t *plan = explain("cuda", parse_nested_loops(500));

    cr_expect_lt(thunk_count(plan), 50);
    cr_expect_eq(count_kind(plan, "gather") + count_kind(plan, "while"), 0);
    json_decref(plan);
}
