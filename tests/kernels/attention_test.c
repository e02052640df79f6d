/* Which programs become a fused attention kernel, forward and backward, and which must not. */
#include "tests/thunks/support.h"

#include <math.h>
#include <string.h>

#include "runtime/cuda/cost/tensor_cores.h"
#include "tests/kernels/tile_check.h"
#include "thunks/masks.h"

static const dotrt_plan_options forced = {.solver = "attention"};

static const char attention[] =
    "larger { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = bf16[] maximum(a, b) }\n"
    "sum { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = bf16[] add(a, b) }\n"
    "ENTRY e {\nq = bf16[64,500,48] parameter(0)\nk = bf16[64,300,48] parameter(1)\n"
    "v = bf16[64,300,80] parameter(2)\ns = einsum(q, k), equation=\"bmd,bnd->bmn\"\n"
    "low = bf16[] constant(-inf)\nzero = bf16[] constant(0)\n"
    "most = reduce(s, low), dimensions={%1$d}, to_apply=larger\n"
    "mosts = bf16[64,500,300] broadcast(most), dimensions={0,%2$d}\n"
    "less = subtract(s, mosts)\npower = exponential(less)\n"
    "total = reduce(power, zero), dimensions={%1$d}, to_apply=sum\n"
    "totals = bf16[64,500,300] broadcast(total), dimensions={0,%2$d}\n"
    "p = divide(power, totals)\nout = einsum(p, v), equation=\"bmn,bnd->bmd\"\n%3$s\n}";

static int attentions_in(dotrt_program *program) {
    dotrt_plan *plan = plan_for_h100(program, forced);
    int count = plan->statistics.counts[STAT_ATTENTION];

    cr_expect(count == 0 || (plan->steps.count == 1 && plan->arena_bytes == 0));
    dotrt_plan_release(plan);
    return count;
}

Test(attention, the_softmax_must_be_along_the_keys_and_have_no_other_reader) {
    cr_expect_eq(attentions_in(parse(attention, 2, 1, "")), 1);
    cr_expect_eq(attentions_in(parse(attention, 1, 2, "")), 0);
    cr_expect_eq(attentions_in(parse(attention, 2, 1, "ROOT both = tuple(out, p)")), 0);
    cr_expect_eq(attentions_in(parse(attention, 2, 1, "ROOT both = tuple(out, s)")), 0);
}

/* Without split-KV, the few tiles of queries would leave most of the SMs idle. */
Test(attention, few_heads_with_many_keys_are_split_along_the_keys) {
    dotrt_program *program = parse(
        "larger { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }\n"
        "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
        "ENTRY e {\nq = bf16[2,237,80] parameter(0)\nk = bf16[2,12560,80] parameter(1)\n"
        "v = bf16[2,12560,80] parameter(2)\nd = einsum(q, k), equation=\"bmd,bnd->bmn\"\n"
        "f = f32[2,237,12560] convert(d)\nscale = f32[] constant(0.1118)\n"
        "scales = f32[2,237,12560] broadcast(scale), dimensions={}\ns = multiply(f, scales)\n"
        "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
        "most = reduce(s, low), dimensions={2}, to_apply=larger\n"
        "mosts = f32[2,237,12560] broadcast(most), dimensions={0,1}\n"
        "less = subtract(s, mosts)\npower = exponential(less)\n"
        "total = reduce(power, zero), dimensions={2}, to_apply=sum\n"
        "totals = f32[2,237,12560] broadcast(total), dimensions={0,1}\n"
        "p = divide(power, totals)\nh = bf16[2,237,12560] convert(p)\n"
        "out = einsum(h, v), equation=\"bmn,bnd->bmd\"\n}");
    dotrt_plan *plan = plan_for_h100(program, (dotrt_plan_options){0});

    cr_assert_eq(plan->steps.count, 2);
    cr_expect_gt(plan->steps.items[0].thunk->softmax.splits, 1);
    dotrt_plan_release(plan);
}

static const char with_totals[] =
    "larger { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }\n"
    "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY e {\nq = f16[2,70,24] parameter(0)\nk = f16[2,90,24] parameter(1)\n"
    "v = f16[2,90,40] parameter(2)\nbias = f32[70,90] parameter(3)\n"
    "d = f32[2,70,90] einsum(q, k), equation=\"bmd,bnd->bmn\"\n"
    "biases = f32[2,70,90] broadcast(bias), dimensions={1,2}\ns = add(d, biases)\n"
    "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
    "most = reduce(s, low), dimensions={2}, to_apply=larger\n"
    "mosts = f32[2,70,90] broadcast(most), dimensions={0,1}\n"
    "less = subtract(s, mosts)\npower = exponential(less)\n"
    "total = reduce(power, zero), dimensions={2}, to_apply=sum\n"
    "totals = f32[2,70,90] broadcast(total), dimensions={0,1}\n"
    "p = divide(power, totals)\nh = f16[2,70,90] convert(p)\n%s"
    "out = einsum(h, v), equation=\"bmn,bnd->bmd\"\nROOT all = tuple(out, most, %s)\n}";

Test(attention, row_max_and_sum_may_be_read_afterwards_but_not_before) {
    cr_expect_eq(attentions_in(parse(with_totals, "", "total")), 1);
    cr_expect_eq(attentions_in(parse(with_totals, "early = log(total)\n", "early")), 0);
}

/* All 90 scores are equal, so each scaled probability is 2^15 / 90. The kernel divides last. */
KERNEL_TEST(attention, probabilities_may_be_scaled_up_before_they_are_rounded) {
    char text[sizeof with_totals + 256];
    const char *rounding = strstr(with_totals, "h = f16");
    snprintf(text, sizeof text,
             "%.*sc = f32[] constant(32768)\ncs = f32[2,70,90] broadcast(c), dimensions={}\n"
             "up = multiply(p, cs)\nh = f16[2,70,90] convert(up)\n"
             "out = f32[2,70,40] einsum(h, v), equation=\"bmn,bnd->bmd\"\n}",
             (int)(rounding - with_totals), with_totals);

    struct trial trial = begin_trial(device, parse("%s", text));
    trial.options.solver = "attention";
    fill_parameter(&trial, 0, 0);
    fill_parameter(&trial, 2, 1);
    fill_parameter(&trial, 3, 0);

    run_trial(&trial);
    cr_expect_eq(trial.plan->statistics.counts[STAT_ATTENTION], 1);
    expect_all(&trial, 0, 32768);
    trial_release(&trial);
}

/* Row 0 is all masked, row 1 has a NaN, row 2 an infinity, and the others equal scores. */
KERNEL_TEST(attention, row_max_and_sum_follow_the_program_for_masked_and_nan_rows) {
    struct trial trial = begin_trial(device, parse(with_totals, "", "total"));
    trial.options.solver = "attention";

    fill_parameter(&trial, 0, 0);
    fill_parameter(&trial, 3, 5);
    for (int key = 0; key < 90; key++)
        set_element(&trial, 3, key, -INFINITY);
    set_element(&trial, 3, 90 + 77, NAN);
    set_element(&trial, 3, 180 + 3, INFINITY);
    run_trial(&trial);
    cr_assert_eq(trial.plan->statistics.counts[STAT_ATTENTION], 1);

    cr_expect(element_of(&trial, DOTRT_RESULTS, 1, 0) == -INFINITY);
    cr_expect(isnan(element_of(&trial, DOTRT_RESULTS, 1, 1)));
    cr_expect(element_of(&trial, DOTRT_RESULTS, 1, 2) == INFINITY);
    cr_expect(element_of(&trial, DOTRT_RESULTS, 1, 3) == 5);

    for (int row = 0; row < 3; row++)
        cr_expect(isnan(element_of(&trial, DOTRT_RESULTS, 2, row)));
    cr_expect(element_of(&trial, DOTRT_RESULTS, 2, 3) == 90);
    trial_release(&trial);
}

/* The arguments are the start of the maximum, and the division that follows P V. */
static const char divided_late[] =
    "q = f16[2,70,24] parameter(0)\nk = f16[2,90,24] parameter(1)\nv = f16[2,90,40] parameter(2)\n"
    "d = f32[2,70,90] einsum(q, k), equation=\"bmd,bnd->bmn\"\n"
    "low = f32[] constant(%s)\nzero = f32[] constant(0)\n"
    "most = reduce(d, low), dimensions={2}, to_apply=maximum\n"
    "mosts = f32[2,70,90] broadcast(most), dimensions={0,1}\n"
    "less = subtract(d, mosts)\npower = exponential(less)\nh = f16[2,70,90] convert(power)\n"
    "total = reduce(power, zero), dimensions={2}, to_apply=add\n"
    "totals = f32[2,70,40] broadcast(total), dimensions={0,1}\n"
    "zeros = f32[2,70,40] broadcast(zero), dimensions={}\n"
    "mixed = f32[2,70,40] einsum(h, v), equation=\"bmn,bnd->bmd\"\n%s";

static void expect_the_mean_of_ones(dotrt_device *device, dotrt_program *program, double query) {
    struct trial trial = begin_trial(device, program);
    trial.options.solver = "attention";
    fill_parameter(&trial, 0, query);
    fill_parameter(&trial, 1, 1);
    fill_parameter(&trial, 2, 1);

    run_trial(&trial);
    cr_expect_float_eq(element_of(&trial, DOTRT_RESULTS, 0, 0), 1, 1e-3);
    trial_release(&trial);
}

KERNEL_TEST(attention, a_sum_that_also_guards_its_division_stays_in_memory) {
    expect_the_mean_of_ones(
        device,
        parse(
            divided_late, "-inf",
            "safe = maximum(totals, zeros)\nmean = divide(mixed, safe)\n"
            "has_keys = compare(totals, zeros), direction=GT\nout = select(has_keys, mean, zeros)"),
        0);
}

/* Every score is -24, and exp(-24) is 0 in f16. */
KERNEL_TEST(attention, a_floor_on_the_maximum_does_not_flush_the_weights) {
    expect_the_mean_of_ones(
        device,
        parse(divided_late, "0",
              "sums = f32[2,70,90] broadcast(total), dimensions={0,1}\np = divide(power, sums)\n"
              "w = f16[2,70,90] convert(p)\nout = einsum(w, v), equation=\"bmn,bnd->bmd\""),
        -1);
}

static const char gradients[] =
    "q = bf16[%1$d,%2$d,64] parameter(0)\nk = bf16[%1$d,%2$d,64] parameter(1)\n"
    "v = bf16[%1$d,%2$d,64] parameter(2)\ng = bf16[%1$d,%2$d,64] parameter(3)\n"
    "s = einsum(q, k), equation=\"bmd,bnd->bmn\"\np = logistic(s)\n"
    "dv = einsum(p, g), equation=\"bmn,bmd->bnd\"\n"
    "dp = einsum(g, v), equation=\"bmd,bnd->bmn\"\nds = multiply(p, dp)\n"
    "dq = einsum(ds, k), equation=\"bmn,bnd->bmd\"\n"
    "dk = einsum(ds, q), equation=\"bmn,bmd->bnd\"\nROOT all = tuple(dq, dk, dv%3$s)";

KERNEL_TEST(attention, three_gradients_recompute_their_scores_in_two_kernels) {
    expect_optimised(device, parse(gradients, 2, 80, ""), forced, "recompute", "products=3", 2);
}

Test(attention, scores_are_recomputed_only_if_none_reach_memory) {
    static const char *const kept[] = {"", ", p", ", ds"};

    for (int i = 0; i < COUNT_OF(kept); i++) {
        dotrt_plan *plan =
            plan_for_h100(parse(gradients, 48, 768, kept[i]), (dotrt_plan_options){0});

        cr_expect_eq(plan->statistics.counts[STAT_RECOMPUTED], i == 0 ? 3 : 0);
        cr_expect(i > 0 || plan->arena_bytes == 0);
        dotrt_plan_release(plan);
    }
}

/* On inputs of -1, 0 and 1, `ds` is an integer of more than 8 bits, which needs both bf16 parts. */
#define F32_GRADIENTS(weights)                                                                     \
    "q = bf16[$B,$M,$K] parameter(0)\nk = bf16[$B,$N,$K] parameter(1)\n"                           \
    "v = bf16[$B,$N,$K] parameter(2)\ng = bf16[$B,$M,$K] parameter(3)\n"                           \
    "s = f32[$B,$M,$N] einsum(q, k), equation=\"bmd,bnd->bmn\"\np = abs(s)\n"                      \
    "h = " weights "[$B,$M,$N] convert(p)\n"                                                       \
    "dv = f32[$B,$N,$K] einsum(h, g), equation=\"bmn,bmd->bnd\"\n"                                 \
    "dp = f32[$B,$M,$N] einsum(g, v), equation=\"bmd,bnd->bmn\"\n"                                 \
    "odd = f32[] constant(37)\nodds = f32[$B,$M,$N] broadcast(odd), dimensions={}\n"               \
    "terms = multiply(p, dp)\nds = multiply(terms, odds)\n"                                        \
    "dq = f32[$B,$M,$K] einsum(ds, k), equation=\"bmn,bnd->bmd\"\n"                                \
    "dk = f32[$B,$N,$K] einsum(ds, q), equation=\"bmn,bmd->bnd\"\nROOT all = tuple(dq, dk, dv)"

static const char f32_softmax[] =
    "q = bf16[$B,$M,$K] parameter(0)\nk = bf16[$B,$N,$K] parameter(1)\n"
    "v = bf16[$B,$N,$K] parameter(2)\ns = f32[$B,$M,$N] einsum(q, k), equation=\"bmd,bnd->bmn\"\n"
    "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
    "most = reduce(s, low), dimensions={2}, to_apply=maximum\n"
    "mosts = f32[$B,$M,$N] broadcast(most), dimensions={0,1}\n"
    "less = subtract(s, mosts)\npower = exponential(less)\n"
    "total = reduce(power, zero), dimensions={2}, to_apply=add\n"
    "totals = f32[$B,$M,$N] broadcast(total), dimensions={0,1}\np = divide(power, totals)\n"
    "out = f32[$B,$M,$K] einsum(p, v), equation=\"bmn,bnd->bmd\"";

KERNEL_TEST(attention, the_gradients_of_the_widest_heads_keep_no_scores) {
    static const struct tile_case wide = {
        "heads of 256",
        "q = bf16[$B,$M,$K] parameter(0)\nk = bf16[$B,$N,$K] parameter(1)\n"
        "v = bf16[$B,$N,$K] parameter(2)\ng = bf16[$B,$M,$K] parameter(3)\n"
        "s = einsum(q, k), equation=\"bmd,bnd->bmn\"\np = sign(s)\n"
        "dv = f32[$B,$N,$K] einsum(p, g), equation=\"bmn,bmd->bnd\"\n"
        "dp = einsum(g, v), equation=\"bmd,bnd->bmn\"\nds = multiply(p, dp)\n"
        "dq = f32[$B,$M,$K] einsum(ds, k), equation=\"bmn,bnd->bmd\"\n"
        "dk = f32[$B,$N,$K] einsum(ds, q), equation=\"bmn,bmd->bnd\"\n"
        "ROOT all = tuple(dq, dk, dv)",
        7,
        {1, 260, 270, 256},
        {5, 931, 1000, 256},
        .kernels = 3};

    require_hopper(device);
    check_tile_config(device, "attention", 18, &wide);
}

static const char padded[] =
    "keeps = pred[4,%1$d] parameter(0)\nq = bf16[4,130,16] parameter(1)\n"
    "k = bf16[4,%1$d,16] parameter(2)\nv = bf16[4,%1$d,16] parameter(3)\n"
    "s = einsum(q, k), equation=\"bmd,bnd->bmn\"\nzero = bf16[] constant(0)\n"
    "zeros = bf16[4,130,%1$d] broadcast(zero), dimensions={}\n"
    "mask = pred[4,130,%1$d] broadcast(keeps), dimensions={0,2}\np = select(mask, s, zeros)\n"
    "ROOT out = einsum(p, v), equation=\"bmn,bnd->bmd\"";

/* The requests are padded on the right, on the left, at one key, and everywhere but at one key. */
KERNEL_TEST(attention, a_padding_mask_is_bounded_for_each_tile) {
    static const char *const solvers[] = {"attention:64x64", "attention:128x64_tma"};
    static const int lengths[] = {272, 259};

    for (int i = 0; i < (gpu_has(&device->target, GPU_WGMMA) ? 4 : 2); i++) {
        int keys = lengths[i % 2];
        struct trial trial = begin_trial(device, parse(padded, keys));

        for (int key = 0; key < keys; key++) {
            bool keeps[] = {key < 129, key >= 127, key != 191, key == keys - 1};
            for (int request = 0; request < COUNT_OF(keeps); request++)
                set_element(&trial, 0, request * keys + key, keeps[request]);
        }

        trial.options.solver = solvers[i / 2];
        ASSERT_OK(trial_check(&trial, NULL));
        cr_assert_eq(trial.plan->steps.count, 1);

        struct masks masks;
        find_masks(trial.plan->steps.items[0].thunk, &masks);
        cr_expect(masks.exist);
        trial_release(&trial);
    }
}

/* Queries and keys that are each the product of two arrays. The mask makes the heads of a group the
 * inner axis of the rows, which is not their order in the scores. */
static const char with_prologues[] =
    "x = bf16[70,2,3,32] parameter(0)\nz = bf16[144,2,32] parameter(1)\n"
    "v = bf16[2,144,32] parameter(2)\nsigns = bf16[32] parameter(3)\n"
    "by_query = bf16[70,2,3,32] broadcast(signs), dimensions={3}\nq = multiply(x, by_query)\n"
    "by_key = bf16[144,2,32] broadcast(signs), dimensions={2}\nk = multiply(z, by_key)\n"
    "s = einsum(q, k), equation=\"mhgd,nhd->hgmn\"\n"
    "i = s32[2,3,70,144] iota(), iota_dimension=2\nj = s32[2,3,70,144] iota(), iota_dimension=3\n"
    "keeps = compare(i, j), direction=GE\nzero = bf16[] constant(0)\n"
    "zeros = bf16[2,3,70,144] broadcast(zero), dimensions={}\np = select(keeps, s, zeros)\n"
    "out = f32[70,2,3,32] einsum(p, v), equation=\"hgmn,hnd->mhgd\"";

KERNEL_TEST(attention, queries_and_keys_with_prologues_are_packed_for_tma) {
    require_hopper(device);
    struct trial trial = begin_trial(device, parse("%s", with_prologues));

    trial.options =
        (dotrt_plan_options){.solver = "attention:128x128_tma", .disable_passes = "layouts"};
    ASSERT_OK(trial_check(&trial, NULL));
    cr_assert_eq(trial.plan->steps.count, 3);
    cr_expect_eq(trial.plan->steps.items[2].thunk->kind, THUNK_ATTENTION);
    cr_expect(strstr(trial.plan->steps.items[0].thunk->reason, "packs an operand"));
    trial_release(&trial);
}

/* TF32 would give 11 bits, and one bf16 part 8. */
KERNEL_TEST(attention, f32_weights_are_multiplied_in_two_parts) {
    static const struct tile_case cases[] = {
        {"f32 gradients of scores",
         F32_GRADIENTS("bf16"),
         7,
         {1, 135, 140, 24},
         {5, 531, 600, 64},
         .kernels = 2,
         .allows_tf32 = true},
        {"f32 weights in both products",
         F32_GRADIENTS("f32"),
         14,
         {1, 140, 135, 24},
         {3, 600, 403, 64},
         .kernels = 2,
         .allows_tf32 = true},
        {"an f32 softmax",
         f32_softmax,
         14,
         {1, 135, 270, 40},
         {6, 531, 777, 64},
         .may_have_helpers = true,
         .is_inexact = true,
         .allows_tf32 = true},
    };

    /* The tile of 192 by 128 has no registers for two parts, and 11 configs need Hopper. */
    CHECK_TILES("attention", gpu_has(&device->target, GPU_WGMMA) ? 1 : 11, cases);
}

Test(attention, f32_weights_are_split_only_if_tf32_is_allowed) {
    cr_expect_eq(attentions_in(parse_at_sizes(f32_softmax, (struct tile_sizes){6, 531, 777, 64})),
                 0);
}

/* The program that automatic differentiation gives. The sum of dP * P runs along the second
 * argument. */
static const char differentiated[] =
    "q = bf16[2,70,16] parameter(0)\nk = bf16[2,90,16] parameter(1)\n"
    "v = bf16[2,90,16] parameter(2)\ng = bf16[2,16,70] parameter(3)\n"
    "s = f32[2,70,90] einsum(q, k), equation=\"bmd,bnd->bmn\"\n"
    "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
    "most = reduce(s, low), dimensions={2}, to_apply=maximum\n"
    "mosts = f32[2,70,90] broadcast(most), dimensions={0,1}\n"
    "less = subtract(s, mosts)\npower = exponential(less)\n"
    "total = reduce(power, zero), dimensions={2}, to_apply=add\n"
    "totals = f32[2,70,90] broadcast(%5$s), dimensions={0,1}\n"
    "p = divide(power, totals)\nh = bf16[2,70,90] convert(p)\n"
    "out = einsum(v, h), equation=\"bnd,bmn->bdm\"\ndv = einsum(h, g), equation=\"bmn,bdm->bnd\"\n"
    "turned = f32[2,90,70] einsum(%1$s, g), equation=\"bnd,bdm->bnm\"\n"
    "dp = transpose(turned), dimensions={0,2,1}\nterms = multiply(dp, p)\n"
    "mean = reduce(terms, zero), dimensions={%2$d}, to_apply=add\n"
    "means = f32[2,70,90] broadcast(mean), dimensions={0,%3$d}\n"
    "lead = subtract(dp, means)\nwide = multiply(p, lead)\nds = bf16[2,70,90] convert(wide)\n"
    "dq = einsum(ds, k), equation=\"bmn,bnd->bmd\"\ndk = einsum(ds, q), equation=\"bmn,bmd->bnd\"\n"
    "ROOT all = tuple(out, dq, dk, dv%4$s)";

KERNEL_TEST(attention, a_differentiated_softmax_becomes_three_kernels_and_a_sum) {
    expect_optimised(device, parse(differentiated, "v", 2, 1, "", "total"), forced,
                     "softmax-gradients", "rewritten=1", 4);
}

/* An attention of packed queries, keys and values with its output projection, and its gradients, as
 * JAX writes them for f32 scores. The arguments are the batch, the tokens, the heads and their
 * width together. */
static const char packed_layer[] =
    "x = bf16[%1$d,%2$d,3,%3$d,64] parameter(0)\nw = bf16[%4$d,%4$d] parameter(1)\n"
    "dy = bf16[%1$d,%2$d,%4$d] parameter(2)\n"
    "q = slice(x), slice={[0:%1$d],[0:%2$d],[0:1],[0:%3$d],[0:64]}\n"
    "k = slice(x), slice={[0:%1$d],[0:%2$d],[1:2],[0:%3$d],[0:64]}\n"
    "v = slice(x), slice={[0:%1$d],[0:%2$d],[2:3],[0:%3$d],[0:64]}\n"
    "s = f32[%1$d,1,%3$d,%2$d,%2$d] einsum(q, k), equation=\"bmuhd,bnuhd->buhmn\"\n"
    "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
    "most = reduce(s, low), dimensions={4}, to_apply=maximum\n"
    "mosts = f32[%1$d,1,%3$d,%2$d,%2$d] broadcast(most), dimensions={0,1,2,3}\n"
    "less = subtract(s, mosts)\npower = exponential(less)\n"
    "total = reduce(power, zero), dimensions={4}, to_apply=add\n"
    "totals = f32[%1$d,1,%3$d,%2$d,%2$d] broadcast(total), dimensions={0,1,2,3}\n"
    "p = divide(power, totals)\nh = bf16[%1$d,1,%3$d,%2$d,%2$d] convert(p)\n"
    "heads = einsum(h, v), equation=\"buhmn,bnuhd->bmuhd\"\n"
    "out = bf16[%1$d,%2$d,%4$d] reshape(heads)\ny = einsum(out, w), equation=\"bmi,oi->bmo\"\n"
    "dw = einsum(dy, out), equation=\"bmo,bmi->oi\"\ndout = einsum(dy, w), "
    "equation=\"bmo,oi->bmi\"\n"
    "g = bf16[%1$d,%2$d,1,%3$d,64] reshape(dout)\n"
    "dv = einsum(h, g), equation=\"buhmn,bmuhd->bnuhd\"\n"
    "narrow = einsum(g, v), equation=\"bmuhd,bnuhd->buhmn\"\n"
    "dp = f32[%1$d,1,%3$d,%2$d,%2$d] convert(narrow)\nshare = divide(dp, totals)\n"
    "part = divide(share, totals)\nterms = multiply(part, power)\n"
    "mean = reduce(terms, zero), dimensions={4}, to_apply=add\n"
    "means = f32[%1$d,1,%3$d,%2$d,%2$d] broadcast(mean), dimensions={0,1,2,3}\n"
    "lead = subtract(share, means)\nds = multiply(lead, power)\n"
    "wide_q = f32[%1$d,%2$d,1,%3$d,64] convert(q)\nwide_k = f32[%1$d,%2$d,1,%3$d,64] convert(k)\n"
    "wide_dq = einsum(ds, wide_k), equation=\"buhmn,bnuhd->bmuhd\"\n"
    "wide_dk = einsum(ds, wide_q), equation=\"buhmn,bmuhd->bnuhd\"\n"
    "dq = bf16[%1$d,%2$d,1,%3$d,64] convert(wide_dq)\ndk = bf16[%1$d,%2$d,1,%3$d,64] "
    "convert(wide_dk)\n"
    "dx = concatenate(dq, dk, dv), dimensions={2}\nROOT all = tuple(y, dw, dx)";

KERNEL_TEST(attention, packed_gradients_share_their_scores) {
    expect_optimised(
        device, parse(packed_layer, 2, 80, 2, 128),
        (dotrt_plan_options){.solver = "attention", .allow_tf32 = true, .disable_passes = "groups"},
        "share-scores", "pairs=1", 7);
}

/* The steps are three attentions, three GEMMs and the sum of dO * O. */
Test(attention, a_layers_gradients_need_no_copy_and_no_division_of_scores) {
    dotrt_plan *plan =
        plan_for_h100(parse(packed_layer, 8, 512, 12, 768),
                      (dotrt_plan_options){.allow_tf32 = true, .disable_passes = "groups"});

    cr_expect_eq(plan->steps.count, 7);
    FOR_EACH(const struct step *, step, plan->steps) {
        if (step->thunk->kind != THUNK_ATTENTION)
            continue;

        FOR_EACH_VALUE(const struct thunk *, member, step->thunk->members) {
            FOR_EACH(const struct node *, node, member->expression.nodes) {
                cr_expect(!node_applies(node, OP_DIVIDE), "%s divides", member->source);
            }
        }
    }
    dotrt_plan_release(plan);
}

/* Grouped heads and their output projection. The argument is P V, as PyTorch or JAX orders it. */
static const char projected[] =
    "q = bf16[2048,2,16,128] parameter(0)\nk = bf16[2,2048,128] parameter(1)\n"
    "v = bf16[2,2048,128] parameter(2)\nw = bf16[4096,2,16,128] parameter(3)\n"
    "s = f32[2,16,2048,2048] einsum(q, k), equation=\"mhgd,hnd->hgmn\"\n"
    "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
    "most = reduce(s, low), dimensions={3}, to_apply=maximum\n"
    "mosts = f32[2,16,2048,2048] broadcast(most), dimensions={0,1,2}\n"
    "less = subtract(s, mosts)\npower = exponential(less)\n"
    "total = reduce(power, zero), dimensions={3}, to_apply=add\n"
    "totals = f32[2,16,2048,2048] broadcast(total), dimensions={0,1,2}\n"
    "p = divide(power, totals)\nh = bf16[2,16,2048,2048] convert(p)\n"
    "vs = bf16[2,16,2048,128] broadcast(v), dimensions={0,2,3}\n"
    "out = einsum(%s), equation=\"%s->%s\"\nROOT y = einsum(out, w), equation=\"%s,ohgd->mo\"";

Test(attention, the_result_is_laid_out_with_contiguous_heads) {
    dotrt_program *programs[] = {parse(projected, "h, vs", "hgmn,hgnd", "hgmd", "hgmd"),
                                 parse(projected, "vs, h", "hgnd,hgmn", "hgdm", "hgdm")};

    for (int i = 0; i < COUNT_OF(programs); i++) {
        dotrt_plan *plan = plan_for_h100(programs[i], (dotrt_plan_options){0});
        cr_assert_eq(plan->steps.count, 2);
        cr_assert_eq(plan->steps.items[0].thunk->kind, THUNK_ATTENTION);

        const struct nest *pv = &plan->steps.items[0].thunk->members.items[1]->nest;
        FOR_EACH(const struct access *, store, pv->accesses) {
            cr_expect(!store->writes || pv->roles[access_minor_axis(pv, store)] == ROLE_N);
        }
        dotrt_plan_release(plan);
    }
}

Test(attention, only_the_sum_of_a_softmaxs_own_gradient_is_rewritten) {
    dotrt_program *others[] = {
        parse(differentiated, "k", 2, 1, "", "total"),
        parse(differentiated, "v", 1, 2, "", "total"),
        parse(differentiated, "v", 2, 1, ", ds", "total"),
        parse(differentiated, "v", 2, 1, "", "most"),
    };

    for (int i = 0; i < COUNT_OF(others); i++) {
        dotrt_plan *plan = plan_for_h100(others[i], forced);
        cr_expect_eq(plan->statistics.counts[STAT_SOFTMAX_GRADIENT], 0);
        dotrt_plan_release(plan);
    }
}

/* One vector load of s8 values has more elements than stay contiguous in a swizzled shared-memory
 * tile. */
KERNEL_TEST(attention, wgmma_takes_dequantized_values) {
    if (!gpu_has(&device->target, GPU_WGMMA))
        cr_skip_test("not a Hopper GPU");

    expect_optimised(device,
                     parse("q = bf16[2,70,16] parameter(0)\nk = bf16[2,96,16] parameter(1)\n"
                           "narrow = s8[2,96,32] parameter(2)\nfactor = bf16[] parameter(3)\n"
                           "scale = bf16[2,96,32] broadcast(factor), dimensions={}\n"
                           "wide = bf16[2,96,32] convert(narrow)\nv = multiply(wide, scale)\n"
                           "s = einsum(q, k), equation=\"bmd,bnd->bmn\"\np = tanh(s)\n"
                           "out = einsum(p, v), equation=\"bmn,bnd->bmd\""),
                     (dotrt_plan_options){.solver = "attention:8"}, "recompute", "products=1", 1);
}
