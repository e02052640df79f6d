/* The structure of plans. GPU plans are made for an assumed H100, so these tests run anywhere. */
#include "tests/support/harness.h"

#include <stdio.h>
#include <string.h>

#define MATMUL "lhs_contracting_dims={1}, rhs_contracting_dims={0}"

#define REDUCERS                                                                                   \
    "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"           \
    "max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }\n"

static const char *const targets[] = {"cpu", "cuda"};

Test(descriptors, every_order_of_a_matrix_product_is_one_gemm) {
    static const char *const layouts[] = {"{1,0}", "{0,1}"};

    for (int i = 0; i < 16; i++) {
        bool lhs_by_column = i & 1, rhs_by_column = i & 2, result_by_column = i & 4;
        json_t *plan =
            explain(targets[i / 8], parse("a = f32[16,32]%s parameter(0)\nb = f32[32,48]%s "
                                          "parameter(1)\nROOT d = f32[16,48]%s dot(a, b), " MATMUL,
                                          layouts[lhs_by_column], layouts[rhs_by_column],
                                          layouts[result_by_column]));

        cr_assert_eq(thunk_count(plan), 1);
        cr_expect_eq(plan_number(plan, "temp_bytes"), 0);
        cr_expect_eq(plan_number(plan, "flops"), 2L * 16 * 32 * 48);
        cr_expect_eq(thunk_number(plan, 0, "swapped"), !result_by_column);
        cr_expect_eq(thunk_number(plan, 0, "m"), result_by_column ? 16 : 48);
        cr_expect_eq(thunk_number(plan, 0, "n"), result_by_column ? 48 : 16);
        cr_expect_eq(thunk_number(plan, 0, "k"), 32);

        /* An operand is transposed when its layout is the opposite of the result's layout. */
        cr_expect_str_eq(thunk_text(plan, 0, result_by_column ? "a.op" : "b.op"),
                         lhs_by_column == result_by_column ? "N" : "T");
        cr_expect_str_eq(thunk_text(plan, 0, result_by_column ? "b.op" : "a.op"),
                         rhs_by_column == result_by_column ? "N" : "T");
        cr_expect_eq(thunk_number(plan, 0, result_by_column ? "a.ld" : "b.ld"),
                     lhs_by_column ? 16 : 32);
        cr_expect_eq(thunk_number(plan, 0, result_by_column ? "b.ld" : "a.ld"),
                     rhs_by_column ? 32 : 48);
        json_decref(plan);
    }
}

Test(descriptors, transposes_slices_and_broadcasts_cost_no_copy) {
    for (int i = 0; i < COUNT_OF(targets); i++) {
        json_t *plan = explain(
            targets[i],
            parse("x = f32[4,64,40] parameter(0)\n"
                  "w = f32[48,32] parameter(1)\n"
                  "part = f32[4,64,32] slice(x), slice={[0:4], [0:64], [8:40]}\n"
                  "turned = f32[32,48] transpose(w), dimensions={1,0}\n"
                  "shared = f32[4,32,48] broadcast(turned), dimensions={1,2}\n"
                  "d = f32[4,64,48] dot(part, shared), lhs_batch_dims={0}, rhs_batch_dims={0}, "
                  "lhs_contracting_dims={2}, rhs_contracting_dims={1}\n"
                  "ROOT out = f32[64,4,48]{2,1,0} transpose(d), dimensions={1,0,2}"));

        cr_assert_eq(thunk_count(plan), 1);
        cr_expect_str_eq(thunk_text(plan, 0, "source"), "d");
        cr_expect_eq(thunk_number(plan, 0, "batch"), 4);
        cr_expect_eq(thunk_number(plan, 0, "a.batch_stride"), 0);
        cr_expect_eq(thunk_number(plan, 0, "b.ld"), 40);
        cr_expect_eq(thunk_number(plan, 0, "d.ld"), 4L * 48);
        cr_expect_eq(thunk_number(plan, 0, "d.batch_stride"), 48);
        json_decref(plan);
    }
}

Test(descriptors, contracting_axes_fold_in_memory_order_whatever_their_listing) {
    json_t *plan =
        explain("cuda", parse("a = bf16[64,8,16] parameter(0)\nb = bf16[8,16,32] parameter(1)\n"
                              "ROOT d = bf16[64,32] dot(a, b), lhs_contracting_dims={2,1}, "
                              "rhs_contracting_dims={1,0}"));

    cr_assert_eq(thunk_count(plan), 1);
    cr_expect_eq(thunk_number(plan, 0, "k"), 128);
    json_decref(plan);
}

Test(packing, axes_that_do_not_fold_are_packed_by_a_tiled_copy_with_a_reason) {
    for (int i = 0; i < COUNT_OF(targets); i++) {
        json_t *plan =
            explain(targets[i],
                    parse("a = f64[512,64,32] parameter(0)\nb = f64[32,64,96]{1,0,2} parameter(1)\n"
                          "ROOT d = f64[512,96] dot(a, b), lhs_contracting_dims={1,2}, "
                          "rhs_contracting_dims={1,0}"));

        cr_assert_eq(thunk_count(plan), 2);
        cr_expect_str_eq(thunk_text(plan, 0, "kind"), "copy");
        cr_expect_str_eq(thunk_text(plan, 0, "solver"), "tiled");
        cr_expect_not_null(strstr(thunk_text(plan, 0, "reason"), "packs the right operand"));
        cr_expect_eq(plan_number(plan, "temp_bytes"), 32L * 64 * 96 * 8,
                     "the smaller one is packed");
        json_decref(plan);
    }
}

Test(packing, each_type_with_tensor_cores_reaches_them) {
    static const struct {
        const char *lhs, *rhs, *result, *multiplied;
    } cases[] = {
        {"s8", "s8", "s32", "s8"},
        {"s4", "s8", "s32", "s8"},
        {"pred", "pred", "pred", "s8"},
        {"u8", "s16", "s32", "f64"},
        {"bf16", "s4", "bf16", "bf16"},
        {"f16", "s8", "f16", "f16"},
        {"f8e4m3fn", "f8e5m2", "bf16", "f8"},
        {"f8e5m2", "f8e5m2", "f32", "bf16"},
        {"f8e3m4", "f16", "f32", "f16"},
        {"f16", "bf16", "f32", "f32"},
        {"f32", "c64", "c64", "c64"},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_t *plan =
            explain("cuda", parse("a = %s[301,203] parameter(0)\nb = %s[203,105] "
                                  "parameter(1)\nROOT d = %s[301,105] dot(a, b), " MATMUL,
                                  cases[i].lhs, cases[i].rhs, cases[i].result));
        size_t gemm = 0;
        while (strcmp(thunk_text(plan, gemm, "kind"), "gemm") != 0)
            gemm++;

        const json_t *accesses =
            json_object_get(json_array_get(json_object_get(plan, "thunks"), gemm), "accesses");
        const char *type = json_string_value(json_object_get(json_array_get(accesses, 0), "type"));
        cr_expect(strncmp(type, cases[i].multiplied, strlen(cases[i].multiplied)) == 0,
                  "%s by %s runs as %s", cases[i].lhs, cases[i].rhs, type);
        json_decref(plan);
    }
}

Test(packing, a_conjugate_that_is_transposed_costs_no_copy) {
    json_t *plan = explain(
        "cuda",
        parse(
            "a = c64[32,16] parameter(0)\n"
            "b = c64[32,24] parameter(1)\n"
            "re = f32[32,16] real(a)\n"
            "im = f32[32,16] imag(a)\n"
            "minus = f32[32,16] negate(im)\n"
            "conjugate = c64[32,16] complex(re, minus)\n"
            "d = c64[16,24] dot(conjugate, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n"
            "factor = c64[] constant((0, 2))\n"
            "factors = c64[16,24] broadcast(factor), dimensions={}\n"
            "ROOT scaled = c64[16,24] multiply(d, factors)"));

    cr_assert_eq(thunk_count(plan), 1);
    cr_expect_str_eq(thunk_text(plan, 0, "b.op"), "C");
    json_decref(plan);
}

static dotrt_program *update_program(const char *lhs) {
    return parse("HloModule update, input_output_alias={ {}: (0, {}) }\n"
                 "ENTRY main {\n"
                 "c = f32[32,32] parameter(0)\n"
                 "a = f32[32,32] parameter(1)\n"
                 "b = f32[32,32] parameter(2)\n"
                 "d = f32[32,32] dot(%s, b), " MATMUL "\n"
                 "ROOT sum = f32[32,32] add(c, d)\n}",
                 lhs);
}

Test(aliases, an_update_runs_in_place) {
    for (int i = 0; i < COUNT_OF(targets); i++) {
        json_t *plan = explain(targets[i], update_program("a"));
        cr_expect_eq(plan_number(plan, "launches"), 1);
        cr_expect_eq(plan_number(plan, "temp_bytes"), 0);
        json_decref(plan);
    }
}

DEVICE_TEST(aliases, each_replay_adds_again) {
    struct trial trial = begin_trial(device, update_program("a"));
    for (int i = 0; i < 3; i++)
        fill_parameter(&trial, i, i + 1);

    run_trial(&trial);
    expect_all(&trial, 0, 1 + 32 * 6);
    ASSERT_OK(trial_launch(&trial));
    expect_all(&trial, 0, 1 + 2 * 32 * 6);
    trial_release(&trial);
}

DEVICE_TEST(aliases, a_parameter_that_the_product_reads_is_not_overwritten_early) {
    check_program(device, update_program("c"));
}

DEVICE_TEST(aliases, two_parameters_can_swap) {
    check_program(device,
                  parse("HloModule swap, input_output_alias={ {0}: (0, {}), {1}: (1, {}) }\n"
                        "ENTRY main {\n"
                        "a = f32[64,64] parameter(0)\n"
                        "b = f32[64,64] parameter(1)\n"
                        "t = f32[64,64]{1,0} transpose(a), dimensions={1,0}\n"
                        "ROOT both = (f32[64,64], f32[64,64]) tuple(b, t)\n}"));
}

static dotrt_program *softmax_program(int rows, int columns, int along) {
    char whole[32], kept[32];
    snprintf(whole, sizeof whole, "f32[%d,%d]", rows, columns);
    snprintf(kept, sizeof kept, "f32[%d]", along ? rows : columns);

    return parse(REDUCERS "ENTRY main {\n"
                          "x = %s parameter(0)\n"
                          "lowest = f32[] constant(-inf)\n"
                          "zero = f32[] constant(0)\n"
                          "top = %s reduce(x, lowest), dimensions={%d}, to_apply=max\n"
                          "tops = %s broadcast(top), dimensions={%d}\n"
                          "shifted = %s subtract(x, tops)\n"
                          "raised = %s exponential(shifted)\n"
                          "total = %s reduce(raised, zero), dimensions={%d}, to_apply=sum\n"
                          "totals = %s broadcast(total), dimensions={%d}\n"
                          "ROOT y = %s divide(raised, totals)\n}",
                 whole, kept, along, whole, !along, whole, whole, kept, along, whole, !along,
                 whole);
}

/* The layer norm follows a residual add, which is also a result. */
static dotrt_program *layer_norm_program(void) {
    return parse(REDUCERS "ENTRY main {\n"
                          "skip = f32[50,768] parameter(0)\n"
                          "update = f32[50,768] parameter(1)\n"
                          "gain = f32[768] parameter(2)\n"
                          "x = f32[50,768] add(skip, update)\n"
                          "zero = f32[] constant(0)\n"
                          "size = f32[] constant(768)\n"
                          "sizes = f32[50] broadcast(size), dimensions={}\n"
                          "total = f32[50] reduce(x, zero), dimensions={1}, to_apply=sum\n"
                          "mean = f32[50] divide(total, sizes)\n"
                          "means = f32[50,768] broadcast(mean), dimensions={0}\n"
                          "centred = f32[50,768] subtract(x, means)\n"
                          "squares = f32[50,768] multiply(centred, centred)\n"
                          "spread = f32[50] reduce(squares, zero), dimensions={1}, to_apply=sum\n"
                          "variance = f32[50] divide(spread, sizes)\n"
                          "scale = f32[50] rsqrt(variance)\n"
                          "scales = f32[50,768] broadcast(scale), dimensions={0}\n"
                          "normal = f32[50,768] multiply(centred, scales)\n"
                          "gains = f32[50,768] broadcast(gain), dimensions={1}\n"
                          "y = f32[50,768] multiply(normal, gains)\n"
                          "ROOT both = (f32[50,768], f32[50,768]) tuple(x, y)\n}");
}

Test(fusion, a_softmax_or_a_layer_norm_is_one_launch) {
    for (int i = 0; i < 6; i++) {
        json_t *plan =
            explain(targets[i % 2], i < 4 ? softmax_program(96, 200, i / 2) : layer_norm_program());
        cr_expect_eq(plan_number(plan, "launches"), 1);
        cr_expect_eq(plan_number(plan, "temp_bytes"), 0);
        json_decref(plan);
    }
}

DEVICE_TEST(fusion, rows_of_every_length_and_direction_are_right) {
    static const int sizes[][2] = {{1, 1},     {1000, 3},   {77, 32},     {9, 512},  {5, 4099},
                                   {2, 50257}, {300, 2048}, {1, 1 << 20}, {8192, 40}};

    for (int i = 0; i < 2 * COUNT_OF(sizes); i++)
        check_program(device, softmax_program(sizes[i / 2][0], sizes[i / 2][1], i % 2));
    check_program(device, layer_norm_program());
}

Test(memory, a_chain_reuses_two_buffers) {
    json_t *plan = explain("cuda", parse("x = f32[64,64] parameter(0)\n"
                                         "a = f32[64,64] dot(x, x), " MATMUL "\n"
                                         "b = f32[64,64] tanh(a)\n"
                                         "c = f32[64,64] dot(b, x), " MATMUL "\n"
                                         "d = f32[64,64] dot(c, x), " MATMUL "\n"
                                         "e = f32[64,64] dot(d, x), " MATMUL "\n"
                                         "ROOT f = f32[64,64] dot(e, x), " MATMUL));

    cr_expect_eq(plan_number(plan, "temp_bytes"), 2L * 64 * 64 * 4);
    cr_expect_eq(plan_number(plan, "branches"), 1);
    json_decref(plan);
}

Test(memory, independent_chains_take_branches_and_share_nothing) {
    json_t *plan = explain("cuda", parse("x = f32[64,64] parameter(0)\n"
                                         "y = f32[64,64] parameter(1)\n"
                                         "a = f32[64,64] dot(x, x), " MATMUL "\n"
                                         "b = f32[64,64] dot(a, x), " MATMUL "\n"
                                         "c = f32[64,64] dot(y, y), " MATMUL "\n"
                                         "d = f32[64,64] dot(c, y), " MATMUL "\n"
                                         "ROOT both = (f32[64,64], f32[64,64]) tuple(b, d)"));

    cr_expect_eq(plan_number(plan, "temp_bytes"), 2L * 64 * 64 * 4);
    for (size_t i = 0; i < 4; i++)
        cr_expect_eq(thunk_number(plan, i, "branch"), (int64_t)i / 2);
    json_decref(plan);
}

/* 64 small products, each of which depends on nothing. */
static dotrt_program *many_small_products(void) {
    char text[16384] = "x = bf16[16,4096] parameter(0)\nw = bf16[1024,4096] parameter(1)\n";
    char names[1024] = "", shapes[1024] = "";

    for (int i = 0; i < 64; i++) {
        snprintf(text + strlen(text), 160,
                 "w%d = slice(w), slice={[%d:%d], [0:4096]}\n"
                 "d%d = bf16[16,16] dot(x, w%d), " BY_ROWS "\n",
                 i, 16 * i, 16 * i + 16, i, i);
        snprintf(names + strlen(names), 16, "%sd%d", i > 0 ? ", " : "", i);
        snprintf(shapes + strlen(shapes), 16, "%sbf16[16,16]", i > 0 ? ", " : "");
    }
    return parse("%sROOT all = (%s) tuple(%s)", text, shapes, names);
}

Test(branches, many_small_steps_take_eight_branches) {
    json_t *plan = explain("cuda", many_small_products());
    cr_expect_eq(plan_number(plan, "branches"), 8);
    json_decref(plan);
}

/* Returns the branches of a GEMM of this depth that 24 short steps follow. */
static int64_t branches_after_gemm(int depth) {
    char text[4096] = "", names[256] = "";

    for (int i = 0; i < 24; i++) {
        snprintf(text + strlen(text), 128,
                 "r%d = slice(d), slice={[%d:%d], [0:%d]}\nt%d = tanh(r%d)\n", i, i, i + 1, i + 1,
                 i, i);
        snprintf(names + strlen(names), 8, "%st%d", i > 0 ? ", " : "", i);
    }

    json_t *plan =
        explain("cuda", parse("x = bf16[4096,%d] parameter(0)\nw = bf16[%d,4096] parameter(1)\n"
                              "d = dot(x, w), " MATMUL "\n%sROOT all = tuple(%s)",
                              depth, depth, text, names));
    int64_t branches = plan_number(plan, "branches");

    json_decref(plan);
    return branches;
}

Test(branches, a_long_run_keeps_two_branches_if_more_gain_little) {
    cr_expect_eq(branches_after_gemm(64), 8);
    cr_expect_eq(branches_after_gemm(65536), 2);
}

DEVICE_TEST(branches, a_wide_graph_can_be_replayed) {
    struct trial trial = begin_trial(device, many_small_products());
    fill_parameter(&trial, 0, 1);
    fill_parameter(&trial, 1, 1);
    run_trial(&trial);
    expect_all(&trial, 63, 4096);

    fill_parameter(&trial, 0, 2);
    ASSERT_OK(dotrt_device_write(device, trial.buffers[0].address,
                                 trial.arrays[DOTRT_PARAMETERS]->data[0], trial.buffers[0].bytes));
    ASSERT_OK(trial_launch(&trial));

    for (int i = 0; i < 64; i++)
        expect_all(&trial, i, 8192);
    trial_release(&trial);
}
