/* The fusions that a language model's layers need, between their dots. */
#include "tests/thunks/support.h"

#include "tests/support/guard.h"
#include "thunks/masks.h"

static int count_steps(const dotrt_plan *plan, enum thunk_kind kind) {
    int count = 0;
    for (int i = 0; i < plan->steps.count; i++)
        count += plan->steps.items[i].thunk->kind == kind;
    return count;
}

static void expect_steps(dotrt_device *device, dotrt_program *program, int steps) {
    struct trial trial = begin_trial(device, program);

    ASSERT_OK(trial_check(&trial, NULL));
    cr_expect_eq(trial.plan->steps.count, steps);
    trial_release(&trial);
}

KERNEL_TEST(layers, a_rotary_embedding_is_one_kernel) {
    expect_steps(device,
                 parse("x = bf16[5,3,64] parameter(0)\nsines = bf16[5,3,64] parameter(1)\n"
                       "low = slice(x), slice={[0:5],[0:3],[0:32]}\n"
                       "high = slice(x), slice={[0:5],[0:3],[32:64]}\nminus = negate(high)\n"
                       "turned = concatenate(minus, low), dimensions={2}\n"
                       "part = multiply(turned, sines)\nROOT y = add(x, part)"),
                 1);
    expect_steps(device,
                 parse("a = s16[7,9,1] parameter(0)\nb = s16[7,9,1] parameter(1)\n"
                       "ROOT pairs = concatenate(a, b), dimensions={2}"),
                 1);
}

/* The two buffers order their heads differently, but share whole heads, which need no staging. */
Test(layers, an_interleaved_rotary_embedding_is_not_tiled) {
    dotrt_plan *plan = plan_for_h100(
        parse("x = bf16[2048,32,64,2] parameter(0)\nsines = bf16[2048,64] parameter(1)\n"
              "by_head = transpose(x), dimensions={1,0,2,3}\n"
              "all = bf16[32,2048,64,2] broadcast(sines), dimensions={1,2}\n"
              "ROOT y = multiply(by_head, all)"),
        (dotrt_plan_options){0});

    cr_assert_eq(plan->steps.count, 1);
    cr_expect_str_eq(plan->steps.items[0].thunk->solver->name, "map");
    dotrt_plan_release(plan);
}

/* A GEMM reads the gradient of `up` before that of `gate` is computed, from the argument. */
static const char gated_gradients[] =
    "dy = bf16[70,64] parameter(0)\nw = bf16[96,64] parameter(1)\n"
    "gate = bf16[70,96] parameter(2)\nup = bf16[70,96] parameter(3)\n"
    "mix = bf16[96,96] parameter(4)\ndh = dot(dy, w), " BY_ROWS "\nd_up = multiply(dh, gate)\n"
    "later = dot(d_up, mix), " BY_ROWS "\nd_gate = multiply(dh, %s)\n"
    "ROOT all = tuple(later, d_gate)";

KERNEL_TEST(layers, a_second_epilogue_moves_up_only_if_its_inputs_are_ready) {
    static const char *const factors[] = {"up", "later"};

    for (int i = 0; i < COUNT_OF(factors); i++) {
        struct trial trial = begin_trial(device, parse(gated_gradients, factors[i]));
        trial.options = (dotrt_plan_options){.solver = "strided", .disable_passes = "chains"};
        ASSERT_OK(trial_check(&trial, NULL));

        const struct thunk *first = trial.plan->steps.items[0].thunk;
        int results = 0;
        FOR_EACH(const struct access *, store, first->nest.accesses) {
            results += plan_buffer(trial.plan, store->buffer)->kind == BUFFER_RESULT;
        }

        cr_expect_eq(trial.plan->steps.count, 2);
        cr_expect_eq(results, i == 0);
        trial_release(&trial);
    }
}

Test(layers, stored_logits_are_capped_in_the_epilogue_of_their_gemm) {
    dotrt_plan *plan =
        plan_for_h100(parse("x = bf16[4096,2048] parameter(0)\nw = bf16[32000,2048] parameter(1)\n"
                            "logits = dot(x, w), " BY_ROWS "\ncapped = tanh(logits)\n"
                            "wide = f32[4096,32000] convert(capped)\n"
                            "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
                            "most = reduce(wide, low), dimensions={1}, to_apply=maximum\n"
                            "mosts = f32[4096,32000] broadcast(most), dimensions={0}\n"
                            "less = subtract(wide, mosts)\npower = exponential(less)\n"
                            "total = reduce(power, zero), dimensions={1}, to_apply=add\n"
                            "ROOT all = tuple(capped, total)"),
                      (dotrt_plan_options){0});

    cr_expect_eq(plan->steps.count, 2);
    cr_expect_eq(plan->arena_bytes, 0);
    dotrt_plan_release(plan);
}

KERNEL_TEST(layers, a_cheap_value_is_computed_at_each_of_its_reads) {
    expect_steps(device,
                 parse("x = bf16[5,3,64] parameter(0)\nwide = f32[5,3,64] convert(x)\n"
                       "low = slice(wide), slice={[0:5],[0:3],[0:32]}\n"
                       "high = slice(wide), slice={[0:5],[0:3],[32:64]}\n"
                       "turned = concatenate(high, low), dimensions={2}\n"
                       "ROOT y = subtract(wide, turned)"),
                 1);
    expect_steps(
        device,
        parse("start = s32[] parameter(0)\ni = s32[90] iota(), iota_dimension=0\n"
              "starts = s32[90] broadcast(start), dimensions={}\nat = multiply(i, starts)\n"
              "rows = s32[90,90] broadcast(at), dimensions={0}\n"
              "columns = s32[90,90] broadcast(at), dimensions={1}\n"
              "ROOT y = compare(rows, columns), direction=GE"),
        1);
}

/* Packing reads both halves of a byte as u8, and the transposition computes them as u4. */
KERNEL_TEST(layers, a_fused_value_takes_the_type_of_its_read) {
    expect_steps(device,
                 parse("x = u4[6,10] parameter(0)\n"
                       "ROOT y = u4[10,6]{1,0} transpose(x), dimensions={1,0}"),
                 1);
}

KERNEL_TEST(layers, pads_are_concatenated_only_if_they_cover_their_dimension_once) {
    static const struct {
        const char *first, *second, *fill;
        int count;
    } cases[] = {
        {"0_0x3_0", "0_0x0_3", "0", 1},     {"0_0x3_0", "0_0x1_2", "0", 0},
        {"0_0x3_0", "0_0x0_3", "1", 0},     {"0_0x3_0", "0_0x3_0", "0", 0},
        {"0_0x1_0_1", "0_0x0_1_1", "0", 0}, {"1_-1x3_0", "0_0x0_3", "0", 0},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct trial trial =
            begin_trial(device, parse("x = f32[4,3] parameter(0)\nz = f32[4,3] parameter(1)\n"
                                      "fill = f32[] constant(%s)\na = pad(x, fill), padding=%s\n"
                                      "b = pad(z, fill), padding=%s\nROOT y = add(a, b)",
                                      cases[i].fill, cases[i].first, cases[i].second));

        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_eq(trial.plan->statistics.counts[STAT_PADDED_SUM], cases[i].count, "case %d", i);
        trial_release(&trial);
    }
}

/* In the pattern, # stands for the layer's number, and @ for the next. */
static void add_layer(struct text *text, int layer, const char *pattern) {
    for (const char *c = pattern; *c; c++) {
        if (*c == '#' || *c == '@')
            text_printf(text, "%d", layer + (*c == '@'));
        else
            text_printf(text, "%c", *c);
    }
}

KERNEL_TEST(layers, every_layer_sees_the_comparisons_of_a_shared_mask) {
    GUARD_TEST();
    enum {
        LAYERS = 10
    };
    struct arena arena = {0};
    struct text text = {.arena = &arena};

    text_add(&text, "x0 = bf16[2,64,32] parameter(0)\nk = bf16[2,64,32] parameter(1)\n"
                    "i = s32[64,64] iota(), iota_dimension=0\n"
                    "j = s32[64,64] iota(), iota_dimension=1\nge = compare(i, j), direction=GE\n"
                    "mask = pred[2,64,64] broadcast(ge), dimensions={1,2}\n"
                    "zero = f32[] constant(0)\nlow = f32[] constant(-inf)\n"
                    "lows = f32[2,64,64] broadcast(low), dimensions={}\n");
    for (int layer = 0; layer < LAYERS; layer++)
        add_layer(&text, layer,
                  "s# = f32[2,64,64] dot(x#, k), lhs_batch_dims={0}, rhs_batch_dims={0}, "
                  "lhs_contracting_dims={2}, rhs_contracting_dims={2}\n"
                  "l# = select(mask, s#, lows)\n"
                  "m# = reduce(l#, low), dimensions={2}, to_apply=maximum\n"
                  "ms# = f32[2,64,64] broadcast(m#), dimensions={0,1}\n"
                  "d# = subtract(l#, ms#)\ne# = exponential(d#)\n"
                  "t# = reduce(e#, zero), dimensions={2}, to_apply=add\n"
                  "ts# = f32[2,64,64] broadcast(t#), dimensions={0,1}\n"
                  "w# = divide(e#, ts#)\np# = bf16[2,64,64] convert(w#)\n"
                  "x@ = dot(p#, k), lhs_batch_dims={0}, rhs_batch_dims={0}, "
                  "lhs_contracting_dims={2}, rhs_contracting_dims={1}\n");

    struct trial trial = begin_trial(device, parse("%s", text_string(&text)));
    trial.options.solver = "attention";
    ASSERT_OK(trial_check(&trial, NULL));
    cr_assert_eq(trial.plan->steps.count, LAYERS);

    for (int i = 0; i < LAYERS; i++) {
        struct masks masks;
        find_masks(trial.plan->steps.items[i].thunk, &masks);
        cr_expect(masks.follow_rows, "layer %d", i);
    }
    trial_release(&trial);
    arena_release(&arena);
}

KERNEL_TEST(layers, a_grouped_projection_updates_its_cache) {
    struct trial trial = begin_trial(
        device, parse("HloModule m, input_output_alias={{1}: (1, {})}\nENTRY main {\n"
                      "at = s32[1] parameter(0)\ncache = bf16[9,128] parameter(1)\n"
                      "x = bf16[1,256] parameter(2)\nwq = bf16[192,256] parameter(3)\n"
                      "wv = bf16[128,256] parameter(4)\nq = dot(x, wq), " BY_ROWS "\n"
                      "v = dot(x, wv), " BY_ROWS "\norder = argsort(q), dimensions={1}\n"
                      "new = scatter(cache, at, v), update_window_dims={1}, "
                      "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
                      "index_vector_dim=1, to_apply=assign\nROOT both = tuple(order, new) }"));

    set_element(&trial, 0, 0, 4);
    ASSERT_OK(trial_check(&trial, NULL));
    cr_expect_eq(count_steps(trial.plan, THUNK_GROUP), 1);
    cr_expect_eq(trial.plan->steps.count, 2);
    trial_release(&trial);
}

KERNEL_TEST(layers, scatters_by_the_same_indices_share_a_sort) {
    static const char keys[] = "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
                               "index_vector_dim=1, to_apply=add";
    struct trial trial = begin_trial(
        device, parse("at = s32[2,500] parameter(0)\nx = s32[40] parameter(1)\n"
                      "u = s32[500] parameter(2)\nfirst = slice(at), slice={[0:1],[0:500]}\n"
                      "second = slice(at), slice={[1:2],[0:500]}\ni = s32[500] reshape(first)\n"
                      "j = s32[500] reshape(second)\na = scatter(x, i, u), %s\n"
                      "b = scatter(a, j, u), %s\nROOT c = scatter(b, i, u), %s",
                      keys, keys, keys));

    ASSERT_OK(trial_check(&trial, NULL));
    cr_expect_eq(count_steps(trial.plan, THUNK_SORT), 2);
    trial_release(&trial);
}

/* Only the last of these keys' digits tell some of them apart, and the others are skipped. */
KERNEL_TEST(layers, a_sort_skips_only_the_digits_that_all_keys_share) {
    struct trial trial = begin_trial(
        device, parse("x = s64[1500] parameter(0)\nROOT y = argsort(x), dimensions={0}"));

    for (int i = 0; i < 1500; i++)
        set_element(&trial, 0, i, i == 700 ? 0x1p40 : i * 37 % 101);
    ASSERT_OK(trial_check(&trial, NULL));
    trial_release(&trial);
}

KERNEL_TEST(layers, a_vocabulary_of_odd_size_ends_in_a_tail) {
    expect_steps(device,
                 parse("padded = s16[140,8208] parameter(0)\nzero = s16[] constant(0)\n"
                       "x = slice(padded), slice={[0:140],[0:8197]}\n"
                       "sum = reduce(x, zero), dimensions={1}, to_apply=add\n"
                       "sums = s16[140,8197] broadcast(sum), dimensions={0}\n"
                       "ROOT y = subtract(x, sums)"),
                 1);
}
