/* Algebra, batches, layouts, peeling, strips, and the limit on memory. */
#include "tests/thunks/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/random_program.h"
#include "thunks/explain/explain.h"

static const dotrt_plan_options defaults = {0}, libraries = {.disable_passes = "products"};

PLAN_TEST(algebra, equal_instructions_are_computed_once) {
    static const char text[] =
        "x = f32[8,16] parameter(0)\nw = f32[16,16] parameter(1)\n"
        "t = transpose(w), dimensions={1,0}\nu = transpose(w), dimensions={1,0}\n"
        "a = dot(x, t), " BY_COLUMNS "\nb = dot(x, u), %s\nROOT y = atan2(a, b)";

    expect_optimised(device, parse(text, BY_COLUMNS), defaults, "common", "merged=1", 2);
    expect_optimised(device, parse(text, BY_ROWS), defaults, "common", "", 3);
}

PLAN_TEST(algebra, a_computed_scale_becomes_alpha) {
    expect_optimised(device,
                     parse("x = bf16[8,16] parameter(0)\nw = bf16[16,16] parameter(1)\n"
                           "n = s32[] constant(48)\nf = f32[] convert(n)\nroot = sqrt(f)\n"
                           "h = bf16[] convert(root)\nc = bf16[8,16] broadcast(h), dimensions={}\n"
                           "d = dot(x, w), " BY_COLUMNS "\nROOT y = divide(d, c)"),
                     defaults, "co", "folded=3 alpha=1", 1);
}

DEVICE_TEST(algebra, folded_arrays_wrap_and_round) {
    struct trial trial = begin_trial(
        device, parse("a = s8[3] constant({100, -128, 5})\nb = multiply(a, a)\nc = negate(a)\n"
                      "f = f32[2] constant({257, -1})\nh = bf16[2] convert(f)\nr = sqrt(h)\n"
                      "ROOT t = tuple(b, c, r)"));

    run_trial(&trial);
    cr_expect_str_eq(statistics_of(trial.plan, "constants"), "folded=4");
    EXPECT_VALUES(&trial, 0, 16, 0, 25);
    EXPECT_VALUES(&trial, 1, -100, -128, -5);
    EXPECT_VALUES(&trial, 2, 16, __builtin_nan(""));
    trial_release(&trial);
}

DEVICE_TEST(algebra, a_maximum_with_minus_infinity_is_its_other_operand) {
    struct trial trial = begin_trial(
        device,
        parse("x = f32[3] parameter(0)\nlow = f32[] constant(-inf)\none = f32[] constant(1)\n"
              "lows = f32[3] broadcast(low), dimensions={}\n"
              "ones = f32[3] broadcast(one), dimensions={}\n"
              "a = maximum(lows, x)\nb = maximum(x, ones)\nROOT t = tuple(a, b)"));

    set_element(&trial, 0, 0, -__builtin_inf());
    set_element(&trial, 0, 1, __builtin_nan(""));
    set_element(&trial, 0, 2, -5);
    run_trial(&trial);

    cr_expect_str_eq(statistics_of(trial.plan, "constants"), "folded=1");
    EXPECT_VALUES(&trial, 0, -__builtin_inf(), __builtin_nan(""), -5);
    EXPECT_VALUES(&trial, 1, 1, __builtin_nan(""), 1);
    trial_release(&trial);
}

/* `indices` defines i, with 12 elements, and may use `counts`. */
static void expect_permutations(dotrt_device *device, const char *indices, const char *statistics) {
    struct trial trial = begin_trial(
        device,
        parse("x = f32[2,12,3] parameter(0)\ncounts = s32[12] iota(), iota_dimension=0\n%s\n"
              "ROOT y = gather(x, i), offset_dims={0,2}, collapsed_slice_dims={1}, "
              "start_index_map={1}, index_vector_dim=1, slice_sizes={2,1,3}",
              indices));

    ASSERT_OK(trial_check(&trial, NULL));
    cr_expect_str_eq(statistics_of(trial.plan, "permutations"), statistics, "%s", indices);
    trial_release(&trial);
}

DEVICE_TEST(algebra, a_gather_that_reorders_digits_becomes_a_view) {
    expect_permutations(device, "i = s32[12] constant({0,4,8,1,5,9,2,6,10,3,7,11})", "viewed=1");
    expect_permutations(device, "i = s32[12] constant({0,6,1,7,2,8,3,9,4,10,5,11})", "viewed=1");
    expect_permutations(device,
                        "rows = s32[2,6] reshape(counts)\norder = s32[6] constant({0,3,1,4,2,5})\n"
                        "all = gather(rows, order), offset_dims={0}, collapsed_slice_dims={1}, "
                        "start_index_map={1}, index_vector_dim=1, slice_sizes={2,1}\n"
                        "i = s32[12] reshape(all)",
                        "viewed=2");

    /* These have an irregular end, an offset, digits that overlap, and indices that are clamped. */
    expect_permutations(device, "i = s32[12] constant({0,4,8,1,5,9,2,6,10,3,11,7})", "");
    expect_permutations(device, "i = s32[12] constant({1,5,9,0,4,8,2,6,10,3,7,11})", "");
    expect_permutations(device, "i = s32[12] constant({0,2,4,1,3,5,2,4,6,3,5,7})", "");
    expect_permutations(device, "i = add(counts, counts)", "");
}

static const char chain[] =
    "a = %1$s[64,32] parameter(0)\nb = %1$s[32,64] parameter(1)\n"
    "v = %1$s[64,2] parameter(2)\nab = dot(a, b), " BY_COLUMNS
    "\nturned = transpose(ab), dimensions={1,0}\ny = dot(turned, v), " BY_COLUMNS "\n%2$s";

Test(algebra, a_chain_keeps_its_order_unless_asked) {
    double given = 2.0 * (64 * 32 * 64 + 64 * 64 * 2), best = 2.0 * (2 * 64 * 32 * 2);
    dotrt_plan *kept = plan_for_h100(parse(chain, "f32", ""), defaults);
    dotrt_plan *turned =
        plan_for_h100(parse(chain, "f32", ""), (dotrt_plan_options){.reassociate = 1});
    dotrt_plan *shared = plan_for_h100(parse(chain, "f32", "ROOT t = tuple(y, ab)"),
                                       (dotrt_plan_options){.reassociate = 1});
    char *text;

    cr_expect_eq(explain_totals(kept).flops, given);
    cr_expect_eq(kept->statistics.flops_for_order, given - best);
    cr_expect_eq(explain_totals(turned).flops, best);
    cr_expect_eq(explain_totals(shared).flops, given);

    ASSERT_OK(dotrt_plan_explain(kept, DOTRT_EXPLAIN_TEXT, &text));
    cr_expect(strstr(text, "--reassociate would save 2.62e+05 flops"), "%s", text);

    dotrt_text_free(text);
    dotrt_plan_release(kept);
    dotrt_plan_release(turned);
    dotrt_plan_release(shared);
}

PLAN_TEST(algebra, a_reordered_chain_gives_the_same_values) {
    expect_optimised(device, parse(chain, "s32", ""), (dotrt_plan_options){.reassociate = 1},
                     "reassociate", "reordered=1", 2);
}

/* Three products of slices, the last from `start` on, and of `input`. */
static dotrt_program *stacked(int start, const char *input) {
    return parse("x = bf16[48,32] parameter(0)\nw = bf16[128,32] parameter(1)\n"
                 "x0 = slice(x), slice={[0:16], [0:32]}\nx1 = slice(x), slice={[16:32], [0:32]}\n"
                 "x2 = slice(x), slice={[32:48], [0:32]}\nw0 = slice(w), slice={[0:32], [0:32]}\n"
                 "w1 = slice(w), slice={[32:64], [0:32]}\nw2 = slice(w), slice={[%d:%d], [0:32]}\n"
                 "d0 = dot(x0, w0), " BY_COLUMNS "\nd1 = dot(x1, w1), " BY_COLUMNS
                 "\nd2 = dot(%s, w2), " BY_COLUMNS
                 "\np = multiply(d0, d1)\nROOT y = multiply(p, d2)",
                 start, start + 32, input);
}

PLAN_TEST(batches, evenly_spaced_independent_dots_are_one_gemm) {
    expect_optimised(device, stacked(64, "x2"), defaults, "batch", "batched=3", 2);
    expect_optimised(device, stacked(96, "x2"), defaults, "batch", "", 4);
    expect_optimised(device, stacked(64, "d1"), defaults, "batch", "batched=2", 3);
}

/* The last two dots become a batch, so the first dot reads and writes neighbouring parts of one
 * buffer. */
PLAN_TEST(batches, a_step_may_read_and_write_gathered_neighbours) {
    static const char text[] =
        "x = f32[16,16] parameter(0)\nw = f32[48,16] parameter(1)\nt = tanh(x)\n"
        "w0 = slice(w), slice={[0:16], [0:16]}\nw1 = slice(w), slice={[16:32], [0:16]}\n"
        "w2 = slice(w), slice={[32:48], [0:16]}\nd0 = dot(t, w0), " BY_COLUMNS
        "\nd1 = dot(d0, w1), " BY_COLUMNS "\nd2 = dot(t, w2), " BY_COLUMNS
        "\nROOT y = multiply(d1, d2)";

    expect_optimised(device, parse(text), defaults, "batch", "batched=2", 4);
    if (is_gpu(device))
        expect_optimised(device, parse(text), (dotrt_plan_options){.solver = "plain"}, "batch",
                         "batched=2", 4);
}

PLAN_TEST(batches, a_temporary_may_be_both_operands) {
    expect_optimised(
        device,
        parse("a = f32[8,8] parameter(0)\nb = f32[8,8] parameter(1)\nx = tanh(a)\ny = tanh(b)\n"
              "xx = dot(x, x), " BY_ROWS "\nxy = dot(x, y), " BY_ROWS
              "\nROOT p = multiply(xx, xy)"),
        defaults, "batch", "batched=2", 4);
}

PLAN_TEST(layouts, projections_write_what_the_heads_read) {
    static const char text[] = "x = bf16[8,32,96] parameter(0)\nwq = bf16[96,6,16] "
                               "parameter(1)\nwk = bf16[96,6,16] parameter(2)\n"
                               "q = einsum(x, wq), equation=\"bsm,mhd->bshd\"\nk = einsum(x, wk), "
                               "equation=\"bsm,mhd->bshd\"\n"
                               "ROOT s = einsum(q, k), equation=\"bshd,bthd->bhst\"";

    expect_optimised(device, parse(text), defaults, "layouts", "rearranged=2", 3);
    expect_optimised(device, parse(text), (dotrt_plan_options){.disable_passes = "layouts"},
                     "layouts", "", 5);
}

static const char odd_head[] =
    "x = bf16[%1$d,%2$d] parameter(0)\nw = bf16[%3$d,%2$d] parameter(1)\n"
    "d = dot(x, w), " BY_ROWS "\n%4$s";

Test(peeling, an_odd_vocabulary_copies_no_weights) {
    dotrt_plan *dense = plan_for_h100(parse(odd_head, 2048, 768, 50257, ""), libraries);
    dotrt_plan *fused =
        plan_for_h100(parse(odd_head, 2048, 768, 50257, "ROOT y = tanh(d)"), libraries);

    cr_expect_eq(dense->arena_bytes, 2L * 2048 * 50256);
    cr_expect_str_eq(statistics_of(dense, "peel"), "peeled=1");

    /* The elementwise fusion reads the GEMM's padded result in place. */
    cr_expect_str_eq(statistics_of(fused, "layouts"), "padded=1");
    cr_expect_eq(explain_totals(fused).launches, 3);
    cr_expect_eq(explain_totals(dense).launches, 3);
    dotrt_plan_release(dense);
    dotrt_plan_release(fused);
}

/* With no cost for a launch, the planner treats a small GEMM as it would a far larger GEMM. */
PLAN_TEST(peeling, the_peeled_parts_give_the_whole_result) {
    device->target.launch_seconds *= 1e-3;
    expect_optimised(device, parse(odd_head, 515, 128, 1027, "ROOT y = tanh(d)"), defaults, "peel",
                     "peeled=1", 5);
}

PLAN_TEST(strips, the_strips_give_the_whole_result) {
    device->target.launch_seconds *= 1e-3;
    device->target.strip_bytes = 256 << 10;
    expect_optimised(device,
                     parse("u = f64[128,4,32,4] parameter(0)\nd = f64[32,32] parameter(1)\n"
                           "ROOT y = einsum(d, u), equation=\"jl,eilk->eijk\""),
                     defaults, "strips", "cut=1", 12);
}

/* Eight independent pairs of products, each with an intermediate of 16 KiB. */
static dotrt_program *side_by_side(void) {
    char text[8192];
    int length = 0;

    for (int i = 0; i < 8; i++)
        length +=
            snprintf(text + length, sizeof text - (size_t)length,
                     "x%1$d = f32[64,64] parameter(%1$d)\nd%1$d = dot(x%1$d, x%1$d), " BY_COLUMNS
                     "\ne%1$d = dot(d%1$d, x%1$d), " BY_COLUMNS "\n",
                     i);
    return parse("%sROOT t = tuple(e0, e1, e2, e3, e4, e5, e6, e7)", text);
}

DEVICE_TEST(memory_limit, branches_are_given_up_first) {
    for (size_t limit = 128 << 10; limit >= 32 << 10; limit /= 2) {
        struct trial trial = begin_trial(device, side_by_side());
        trial.options.max_workspace_bytes = limit;

        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_leq(dotrt_executable_workspace_bytes(trial.executable), limit);
        if (is_gpu(device) && trial.plan->statistics.counts[STAT_PRODUCT] == 0)
            cr_expect_eq((size_t)trial.plan->branch_count, limit / (16 << 10));
        trial_release(&trial);
    }
}

TEST_ON(cuda, memory_limit, the_size_that_the_error_gives_is_enough)
PLAN_TEST(memory_limit, the_size_that_the_error_gives_is_enough) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct trial trial = {device, .options = {sizeof trial.options, .max_workspace_bytes = 1}};
        dotrt_plan *plan;
        ASSERT_OK(random_program(RECIPE_LAYERS, seed, &trial.program));

        dotrt_error *error = dotrt_plan_create(trial.program, device, &trial.options, &plan);
        const char *size = error ? strstr(dotrt_error_message(error), "workspace of ") : NULL;
        size_t limit = size ? strtoull(size + strlen("workspace of "), NULL, 10) : 1;

        trial.options.max_workspace_bytes = limit;
        ASSERT_OK(trial_begin(&trial, seed));
        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_leq(dotrt_executable_workspace_bytes(trial.executable), limit);

        dotrt_error_free(error);
        dotrt_plan_release(plan);
        trial_release(&trial);
    }
}

Test(memory_limit, copies_shrink_then_vanish_and_then_the_error_gives_the_need) {
    dotrt_plan *cut = plan_for_h100(
        parse(odd_head, 2048, 768, 50257, ""),
        (dotrt_plan_options){.disable_passes = "products", .max_workspace_bytes = 64 << 20});
    cr_expect(cut->arena_bytes > 0 && cut->arena_bytes <= 64 << 20);
    cr_expect_str_eq(statistics_of(cut, "strips"), "cut=1");
    dotrt_plan_release(cut);

    dotrt_plan *plan = plan_for_h100(
        parse(odd_head, 2048, 768, 50257, ""),
        (dotrt_plan_options){.disable_passes = "products", .max_workspace_bytes = 1 << 20});
    cr_expect_eq(plan->arena_bytes, 0);
    dotrt_plan_release(plan);

    dotrt_program *program = side_by_side();
    dotrt_plan_options options = {sizeof options, "cuda", .max_workspace_bytes = 1000};
    expect_error(dotrt_plan_create(program, NULL, &options, &plan), DOTRT_OUT_OF_MEMORY,
                 "needs a workspace of 16384 bytes, but the limit is 1000");
    cr_expect_null(plan);
    dotrt_program_release(program);
}
