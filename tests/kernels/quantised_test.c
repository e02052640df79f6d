/* The Hopper GEMM on ragged dots, block-scaled fp8 and quantised weights, in every tile config.
 * tile_check.h describes the method. $K counts the blocks of k, and $B the experts. */
#include "tests/kernels/tile_check.h"

#include <stdlib.h>
#include <string.h>

#include "tests/thunks/support.h"

/* The formatter would break the programs and the tables into one field a line. */
/* clang-format off */

/* ---- Programs -------------------------------------------------------------------------------- */

#define BY_BLOCKS "lhs_contracting_dims={1,2}, rhs_contracting_dims={1,2}\n"
#define BY_EXPERTS                                                                                 \
    "lhs_contracting_dims={1,2}, rhs_contracting_dims={2,3}, lhs_ragged_dims={0}, "                \
    "rhs_group_dims={0}\n"

/* A parameter that is broadcast along the last dimension, which has one block. */
#define PER_BLOCK(name, type, outer, block, dimensions, number)                                    \
    name "0 = " type "[" outer "] parameter(" number ")\n"                                         \
    name " = " type "[" outer "," block "] broadcast(" name "0), dimensions={" dimensions "}\n"

/* `name` is the stored values times their scales, which are the next parameter. */
#define SCALED(name, stored, type, outer, block, dimensions, first, second)                        \
    name "q = " stored "[" outer "," block "] parameter(" first ")\n"                              \
    PER_BLOCK(name "s", type, outer, block, dimensions, second)                                    \
    name "c = " type "[" outer "," block "] convert(" name "q)\n"                                  \
    name " = multiply(" name "c, " name "s)\n"

#define ACTIVATIONS(type, block) "x = " type "[$M,$K," block "] parameter(0)\n"

#define WEIGHTS(stored, type, block)                                                               \
    ACTIVATIONS(type, block) SCALED("w", stored, type, "$N,$K", block, "0,1", "1", "2")

#define LINEAR(stored, type, block) WEIGHTS(stored, type, block) "y = dot(x, w), " BY_BLOCKS

#define GATE "gate = abs(y)\nROOT gated = multiply(gate, z)"

#define GATED(stored, block)                                                                       \
    LINEAR(stored, "bf16", block) SCALED("u", stored, "bf16", "$N,$K", block, "0,1", "3", "4")     \
    "z = dot(x, u), " BY_BLOCKS GATE

/* (q - zero) * scale + bias, computed in `wide`. */
#define AFFINE(stored, zero, wide, type, block)                                                    \
    ACTIVATIONS(type, block) "q = " stored "[$N,$K," block "] parameter(1)\n"                      \
    PER_BLOCK("z", zero, "$N,$K", block, "0,1", "2")                                               \
    PER_BLOCK("s", wide, "$N,$K", block, "0,1", "3")                                               \
    PER_BLOCK("b", wide, "$N,$K", block, "0,1", "4")                                               \
    "qw = " wide "[$N,$K," block "] convert(q)\nzw = " wide "[$N,$K," block "] convert(z)\n"       \
    "centred = subtract(qw, zw)\nscaled = multiply(centred, s)\nmoved = add(scaled, b)\n"          \
    "w = " type "[$N,$K," block "] convert(moved)\ny = dot(x, w), " BY_BLOCKS

/* The weights have a scale for each 128 columns, of which there are $N blocks. */
#define FP8_WEIGHTS(name, stored, first, second)                                                   \
    name "q = " stored "[$N,128,$K,128] parameter(" first ")\n"                                    \
    name "0 = bf16[$N,$K] parameter(" second ")\n"                                                 \
    name "s = bf16[$N,128,$K,128] broadcast(" name "0), dimensions={0,2}\n"                        \
    name "c = bf16[$N,128,$K,128] convert(" name "q)\n" name " = multiply(" name "c, " name "s)\n"

#define FP8(lhs, rhs, equation)                                                                    \
    SCALED("x", lhs, "bf16", "$M,$K", "128", "0,1", "0", "1") FP8_WEIGHTS("w", rhs, "2", "3")      \
    "y = einsum(x, w), equation=\"" equation "\"\n"

#define EXPERTS(number)                                                                            \
    "sizes = s64[$B] parameter(" number ")\ny = ragged-dot(x, w, sizes), " BY_EXPERTS

/* The 256 tokens are picked by the first parameter. */
#define GATHERED_TOKENS(block, number)                                                             \
    "picks = u8[$M] parameter(0)\ntokens = bf16[256,$K," block "] parameter(" number ")\n"         \
    "x = gather(tokens, picks), offset_dims={1,2}, collapsed_slice_dims={0}, "                     \
    "start_index_map={0}, index_vector_dim=1, slice_sizes={1,$K," block "}\n"

#define PLAIN_EXPERTS "w = bf16[$B,$N,$K,8] parameter(1)\n" EXPERTS("2")

/* ---- Experts --------------------------------------------------------------------------------- */

/* Only the persistent configs without clusters take ragged dots. */
KERNEL_TEST(quantised, ragged_dots_on_hopper) {
    static const struct tile_case cases[] = {
        {"ragged rows", ACTIVATIONS("bf16", "8") PLAIN_EXPERTS, 7, {5, 300, 136, 9, 2},
         {37, 1501, 520, 43, 10}},
        {"gate and up", ACTIVATIONS("bf16", "8") PLAIN_EXPERTS
         "u = bf16[$B,$N,$K,8] parameter(3)\nz = ragged-dot(x, u, sizes), " BY_EXPERTS GATE,
         7, {40, 150, 72, 3, 3}, {130, 1500, 264, 24}},
        {"gate and up in one matrix", ACTIVATIONS("bf16", "8")
         "w = bf16[$B,144,$K,8] parameter(1)\nsizes = s64[$B] parameter(2)\n"
         "both = ragged-dot(x, w, sizes), " BY_EXPERTS "z = slice(both), slice={[0:$M], [0:72]}\n"
         "y = slice(both), slice={[0:$M], [72:144]}\n" GATE, 7, {3, 150, 144, 9, 2}, {9, 700, 144, 43}},
        {"gathered rows", GATHERED_TOKENS("8", "3") PLAIN_EXPERTS, 7, {3, 200, 72, 41, 2},
         {9, 1001, 520, 83, 10}},
        {"the gradient of the weights",
         "x = f16[$K,$M] parameter(0)\ng = f16[$K,$N] parameter(1)\nsizes = s64[$B] parameter(2)\n"
         "y = ragged-dot(x, g, sizes), lhs_contracting_dims={0}, rhs_contracting_dims={0}, "
         "lhs_ragged_dims={0}", 10, {7, 72, 136, 301, 2}, {37, 264, 520, 3001, 10}},
    };
    require_hopper(device);
    CHECK_TILES("hopper", 12, cases);
}

/* ---- fp8 ------------------------------------------------------------------------------------- */

KERNEL_TEST(quantised, block_scaled_fp8) {
    static const struct tile_case cases[] = {
        {"e4m3", FP8("f8e4m3fn", "f8e4m3fn", "mbk,cnbk->mcn"), 7, {1, 131, 3, 6, 2},
         {1, 651, 5, 13, 6}},
        {"e5m2 gradients", FP8("f8e5m2", "f8e4m3fn", "mbk,cnbk->cnm"), 7, {1, 70, 1, 1, 2},
         {1, 300, 5, 5}},
        {"blocks of 64 rows", "xq = f8e4m3fn[$M,64,$K,128] parameter(0)\nx0 = bf16[$M,$K] parameter(1)\n"
         "xs = bf16[$M,64,$K,128] broadcast(x0), dimensions={0,2}\n"
         "xc = bf16[$M,64,$K,128] convert(xq)\nx = multiply(xc, xs)\n"
         SCALED("w", "f8e4m3fn", "bf16", "$N,$K", "128", "0,1", "2", "3")
         "y = einsum(x, w), equation=\"cmbk,nbk->cmn\"", 7, {1, 2, 70, 2, 2}, {1, 9, 300, 5}},
        {"gate and up", FP8("f8e4m3fn", "f8e5m2", "mbk,cnbk->mcn")
         FP8_WEIGHTS("u", "f8e5m2", "4", "5") "z = einsum(x, u), equation=\"mbk,cnbk->mcn\"\n" GATE,
         7, {1, 70, 2, 2, 2}, {1, 520, 4, 9, 6}},
        {"split-K", FP8("f8e4m3fn", "f8e4m3fn", "mbk,cnbk->mcn"), 7, {1, 3, 1, 33},
         {1, 3, 2, 255}, .splits_k = true},
        {"no scales", "x = f8e4m3fn[$B,$M,$K,16] parameter(0)\nw = f8e4m3fn[$B,$N,$K,16] parameter(1)\n"
         "y = f16[$B,$M,$N] einsum(x, w), equation=\"bmjk,bnjk->bmn\"", 10, {2, 70, 131, 9, 2},
         {2, 651, 531, 69, 6}},
        {"experts", SCALED("x", "f8e4m3fn", "bf16", "$M,$K", "128", "0,1", "0", "1")
         "wq = f8e4m3fn[$B,$N,$K,128] parameter(2)\nw0 = bf16[$B,$K] parameter(3)\n"
         "ws = bf16[$B,$N,$K,128] broadcast(w0), dimensions={0,2}\n"
         "wc = bf16[$B,$N,$K,128] convert(wq)\nw = multiply(wc, ws)\n" EXPERTS("4"),
         7, {5, 200, 136, 2, 2}, {17, 1001, 264, 7, 10}},
    };
    require_hopper(device);
    CHECK_TILES("fp8", 0, cases);
}

/* ---- 4-bit and 8-bit weights ----------------------------------------------------------------- */

KERNEL_TEST(quantised, weights_with_scales) {
    static const struct tile_case cases[] = {
        {"one row of s4", LINEAR("s4", "bf16", "128"), 7, {1, 1, 150, 11, 2}, {1, 1, 2200, 11, 6}},
        {"blocks of 32", LINEAR("s4", "f16", "32"), 10, {1, 13, 70, 19, 2}, {1, 13, 2201, 35, 6}},
        {"blocks of 256", LINEAR("u4", "bf16", "256"), 7, {1, 40, 70, 3, 2}, {1, 61, 660, 5, 6}},
        {"blocks of 96", LINEAR("s4", "bf16", "96"), 7, {1, 270, 136, 3, 2}, {1, 701, 660, 11, 6}},
        {"s8", LINEAR("s8", "bf16", "64"), 7, {1, 30, 70, 5, 2}, {1, 30, 660, 17, 6}},
        {"u8", LINEAR("u8", "bf16", "64"), 7, {1, 90, 70, 3, 2}, {1, 250, 660, 17, 6}},
        {"s8 in f16", LINEAR("s8", "f16", "128"), 10, {1, 50, 70, 3, 2}, {1, 50, 660, 7, 6}},
        {"f4", LINEAR("f4e2m1fn", "bf16", "32"), 7, {1, 5, 70, 9, 2}, {1, 5, 660, 35, 6}},
        {"f4 in f16", LINEAR("f4e2m1fn", "f16", "32"), 10, {1, 5, 70, 9, 2}, {1, 150, 660, 35, 6}},
        {"gate and up", GATED("s4", "64"), 7, {1, 20, 100, 5, 2}, {1, 140, 660, 17, 6}},
        {"split-K", LINEAR("s4", "bf16", "128"), 7, {1, 3, 60, 33}, {1, 3, 500, 113},
         .splits_k = true},
        {"named rows", LINEAR("s4", "bf16", "64"), 7, {1, 21, 70, 3, 2}, {1, 77, 660, 9, 6},
         .named = "M"},
    };
    require_hopper(device);
    CHECK_TILES("dequant", 1, cases); /* one config is for experts alone */
}

KERNEL_TEST(quantised, weights_with_zero_points_and_experts) {
    static const struct tile_case cases[] = {
        {"4-bit zero points", AFFINE("u4", "u4", "bf16", "bf16", "64"), 7, {1, 3, 70, 9, 2},
         {1, 3, 660, 17, 6}},
        {"8-bit zero points", AFFINE("u8", "u8", "f16", "f16", "32"), 10, {1, 40, 70, 6, 2},
         {1, 140, 660, 18, 6}},
        {"f32 terms", AFFINE("s4", "f32", "f32", "bf16", "128"), 7, {1, 20, 70, 3, 2},
         {1, 20, 660, 9, 6}},
        {"experts", ACTIVATIONS("bf16", "64") SCALED("w", "s4", "bf16", "$B,$N,$K", "64", "0,1,2", "1", "2")
         EXPERTS("3"), 7, {9, 70, 136, 5, 2}, {17, 1001, 264, 13, 10}},
        {"gathered rows", GATHERED_TOKENS("32", "4")
         SCALED("w", "f4e2m1fn", "bf16", "$B,$N,$K", "32", "0,1,2", "1", "2") EXPERTS("3"),
         7, {9, 50, 72, 27, 2}, {17, 121, 264, 45}},
    };
    require_hopper(device);
    CHECK_TILES("dequant", 0, cases);
}

KERNEL_TEST(quantised, stream_k) {
    enum { STREAM_K = 8 };
    static const struct tile_case cases[] = {
        {"more blocks than lanes share a tile", LINEAR("s4", "bf16", "256"), 7, {1, 3, 20, 35, 40},
         {1, 70, 100, 131}},
        {"whole tiles follow the shared ones", LINEAR("s4", "bf16", "32"), 7, {1, 70, 800, 5, 3},
         {1, 601, 1700, 9, 12}},
        {"gate and up", GATED("s8", "64"), 7, {1, 40, 150, 5, 2}, {1, 270, 700, 17, 9}},
        {"blocks without work", LINEAR("s4", "f16", "64"), 10, {1, 21, 70, 7, 9}, {1, 77, 660, 9},
         .named = "MK"},
        {"two kernels share the workspace", LINEAR("s4", "bf16", "64")
         "h = bf16[$M,$K,64] reshape(y)\nlow = bf16[] constant(-4)\nhigh = bf16[] constant(4)\n"
         "small = clamp(low, h, high)\nROOT again = dot(small, w), " BY_BLOCKS,
         6, {1, 70, 192, 3, 3}, {1, 200, 1088, 17}, .kernels = 2, .may_have_helpers = true},
    };

    require_hopper(device);
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_tile_config(device, "dequant", STREAM_K, &cases[i]);
}

/* `skinny` decodes whole words of weights, and reorders the activations to match. */
KERNEL_TEST(quantised, few_rows_without_tma) {
    static const struct tile_case cases[] = {
        {"one row of s4", LINEAR("s4", "bf16", "128"), 7, {1, 1, 70, 11}, {1, 1, 660, 35}},
        {"f4", LINEAR("f4e2m1fn", "f16", "32"), 10, {1, 13, 40, 9}, {1, 13, 500, 131}},
        {"gate and up in u8", GATED("u8", "64"), 7, {1, 5, 40, 5}, {1, 5, 500, 67}},
        {"zero points", AFFINE("u4", "u4", "bf16", "bf16", "64"), 7, {1, 3, 40, 9}, {1, 3, 500, 67}},
    };
    CHECK_TILES("skinny", 0, cases);
}

/* clang-format on */

/* ---- Edges ----------------------------------------------------------------------------------- */

static bool is_solved_by(const dotrt_plan *plan, const char *solver) {
    bool is = false;
    for (int i = 0; i < plan->steps.count; i++)
        is |= strcmp(plan->steps.items[i].thunk->solver->name, solver) == 0;
    return is;
}

/* Every weight is (129 - 128) * 600, but a stored zero would be -76800, which f16 cannot hold. */
KERNEL_TEST(quantised, the_padding_of_k_does_not_overflow_f16) {
    static const char text[] =
        "x = f16[5,%1$d] parameter(0)\nq = u8[70,%1$d] parameter(1)\n"
        "z0 = f16[70] parameter(2)\nz = f16[70,%1$d] broadcast(z0), dimensions={0}\n"
        "s0 = f16[70] parameter(3)\ns = f16[70,%1$d] broadcast(s0), dimensions={0}\n"
        "c = f16[70,%1$d] convert(q)\nd = subtract(c, z)\nw = multiply(d, s)\n"
        "y = f32[5,70] dot(x, w), " BY_ROWS;
    static const double values[] = {0.25, 129, 128, 600};

    require_hopper(device);
    for (int k = 96; k <= 192; k += 96) {
        struct trial trial = begin_trial(device, parse(text, k));
        for (int i = 0; i < COUNT_OF(values); i++)
            fill_parameter(&trial, i, values[i]);

        trial.options.solver = "dequant";
        run_trial(&trial);
        expect_all(&trial, 0, 150 * k);
        cr_expect_eq(is_solved_by(trial.plan, "dequant"), k % 64 == 0);
        trial_release(&trial);
    }
}

/* Every weight is 2^127, so a decoder that scaled the scale would overflow. */
KERNEL_TEST(quantised, the_largest_scales_stay_finite) {
    require_hopper(device);

    for (int rows = 1; rows <= 40; rows += 39) {
        struct trial trial =
            begin_trial(device, parse_at_sizes(LINEAR("s4", "bf16", "128"),
                                               (struct tile_sizes){1, rows, 70, 2}));
        fill_parameter(&trial, 0, 0x1p-100);
        fill_parameter(&trial, 1, 1);
        fill_parameter(&trial, 2, 0x1p127);

        trial.options.solver = "dequant";
        run_trial(&trial);
        expect_all(&trial, 0, 256 * 0x1p27);
        cr_expect(is_solved_by(trial.plan, "dequant"));
        trial_release(&trial);
    }
}

/* The fallback kernel widens fp8, and so gives other bits than the kernel for aligned buffers. */
KERNEL_TEST(quantised, the_check_passes_fp8_in_unaligned_buffers) {
    require_hopper(device);
    struct trial trial = begin_trial(
        device, parse("a = f8e4m3fn[20,256] parameter(0)\nb = f8e4m3fn[128,256] parameter(1)\n"
                      "s = f32[20,2] parameter(2)\nt = f32[1,2] parameter(3)\n"
                      "y = f32[20,128] scaled-dot(a, b, s, t), " BY_ROWS));

    trial.options.solver = "fp8";
    trial.shifted = 1;
    ASSERT_OK(trial_check(&trial, NULL));

    *(float *)trial.arrays[DOTRT_RESULTS]->data[0] += 1;
    expect_error(dotrt_check(trial.executable, trial.arrays[DOTRT_PARAMETERS],
                             trial.arrays[DOTRT_RESULTS], NULL),
                 DOTRT_MISMATCH, "step by step");
    trial_release(&trial);
}

static dotrt_program *scaled_weights(const char *activations, const char *own_scales,
                                     const char *stored, const char *scales, const char *options) {
    return parse("x = %s[5,128] parameter(0)\nq = %s[40,128] parameter(1)\ns = %s parameter(2)\n"
                 "t = %s[40,4] parameter(3)\ny = f32[5,40] scaled-dot(x, q, s, t), " BY_ROWS "%s",
                 activations, stored, own_scales, scales, options);
}

#define IN_BF16 ", algorithm=dot_bf16_bf16_f32"

KERNEL_TEST(quantised, a_scaled_dot_reaches_dequant_if_it_may_scale_in_bf16) {
    require_hopper(device);
    dotrt_program *programs[] = {
        scaled_weights("bf16", "f8e8m0fnu[5,4]", "f4e2m1fn", "f8e8m0fnu", ""),
        scaled_weights("bf16", "bf16[]", "s4", "bf16", IN_BF16),
        scaled_weights("f32", "f32[5,1]", "s8", "f32", IN_BF16),
    };

    for (int i = 0; i < COUNT_OF(programs); i++) {
        struct trial trial = begin_trial(device, programs[i]);
        trial.options.solver = "dequant";
        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect(is_solved_by(trial.plan, "dequant"), "program %d", i);
        trial_release(&trial);
    }
}

/* ---- Quantising activations ------------------------------------------------------------------ */

/* `producer` defines h, of f32[8,256], from x and the parameters from 1 on. */
static dotrt_program *quantising(const char *producer) {
    return parse("x = bf16[8,256] parameter(0)\n%s\nblocks = f32[8,2,128] reshape(h)\n"
                 "sizes = abs(blocks)\nzero = f32[] constant(0)\n"
                 "amax = f32[8,2] reduce(sizes, zero), dimensions={2}, to_apply=maximum\n"
                 "top = f32[] constant(448)\ntops = f32[8,2] broadcast(top), dimensions={}\n"
                 "scales = divide(amax, tops)\n"
                 "all = f32[8,2,128] broadcast(scales), dimensions={0,1}\n"
                 "scaled = divide(blocks, all)\nq = f8e4m3fn[8,2,128] convert(scaled)\n"
                 "ROOT both = tuple(q, scales)",
                 producer);
}

KERNEL_TEST(quantised, activations_are_quantised_by_the_kernel_that_makes_them) {
    static const struct {
        const char *producer;
        int launches;
        int64_t temporary_bytes;
    } cases[] = {
        {"u = bf16[8,256] parameter(1)\ngated = multiply(x, u)\nh = f32[8,256] convert(gated)", 1,
         0},
        {"wide = f32[8,256] convert(x)\nsquares = multiply(wide, wide)\nnone = f32[] constant(0)\n"
         "sums = f32[8] reduce(squares, none), dimensions={1}, to_apply=add\nr = rsqrt(sums)\n"
         "rs = f32[8,256] broadcast(r), dimensions={0}\nh = multiply(wide, rs)",
         2, ARENA_ALIGNMENT},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct trial trial = begin_trial(device, quantising(cases[i].producer));
        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_eq(trial.plan->steps.count, cases[i].launches);
        cr_expect_leq(trial.plan->arena_bytes, cases[i].temporary_bytes);
        trial_release(&trial);
    }
}

/* ---- The library ----------------------------------------------------------------------------- */

static dotrt_program *scaled_dot(int columns, int column_blocks) {
    return parse("a = f8e4m3fn[20,640] parameter(0)\nb = f8e4m3fn[%d,640] parameter(1)\n"
                 "s = f32[20,5] parameter(2)\nt = bf16[%d,5] parameter(3)\n"
                 "y = bf16[20,%d] scaled-dot(a, b, s, t), lhs_contracting_dims={1}, "
                 "rhs_contracting_dims={1}",
                 columns, column_blocks, columns);
}

/* Two helper steps lay out the scales. */
KERNEL_TEST(quantised, cublaslt_takes_scales_of_squares_and_of_columns) {
    dotrt_plan_options options = {.solver = "cublaslt_blocks"};
    const char *fused = "generated=1 prologues=2 epilogues=1";

    require_hopper(device);
    expect_optimised(device, scaled_dot(256, 2), options, "products", fused, 3);
    expect_optimised(device, scaled_dot(72, 72), options, "products", fused, 3);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static int64_t temporary_bytes(dotrt_program *program) {
    dotrt_plan *plan = plan_for_h100(program, (dotrt_plan_options){0});
    int64_t bytes = plan->arena_bytes;

    dotrt_plan_release(plan);
    return bytes;
}

/* At so many rows, a dequantised copy and cuBLASLt would be about as fast. */
Test(quantised, dequantised_weights_never_reach_memory) {
    cr_expect_eq(
        temporary_bytes(parse("x = bf16[8192,32,128] parameter(0)\n" SCALED(
            "w", "s4", "bf16", "4096,32", "128", "0,1", "1", "2") "y = dot(x, w), " BY_BLOCKS)),
        0);
}

/* These 150 tiles would leave most of a second wave empty. */
Test(quantised, stream_k_takes_its_workspace_only_within_the_limit) {
    for (size_t limit = 0; limit <= 1 << 20; limit += 1 << 20) {
        dotrt_plan *plan = plan_for_h100(
            parse_at_sizes(LINEAR("s4", "bf16", "128"), (struct tile_sizes){1, 584, 6400, 50}),
            (dotrt_plan_options){.max_workspace_bytes = limit});

        cr_expect(is_solved_by(plan, "dequant"));
        cr_expect_eq(plan->least_bytes > 0, limit == 0);
        dotrt_plan_release(plan);
    }
}

static bool reads_stored_elements(dotrt_program *program) {
    dotrt_plan *plan = plan_for_h100(program, (dotrt_plan_options){0});
    bool reads = false;

    FOR_EACH(const struct step *, step, plan->steps) {
        reads |= step->thunk->solver->keeps_weights_narrow;
    }
    dotrt_plan_release(plan);
    return reads;
}

/* The scales of the dot cover this many blocks of k. */
static dotrt_program *fp8_with_options(int blocks, const char *options) {
    return parse("a = f8e4m3fn[64,4096] parameter(0)\nb = f8e4m3fn[8192,4096] parameter(1)\n"
                 "s = f32[64,%1$d] parameter(2)\nt = f32[64,%1$d] parameter(3)\n"
                 "y = f32[64,8192] scaled-dot(a, b, s, t), " BY_ROWS "%2$s",
                 blocks, options);
}

Test(quantised, precision_and_algorithm_decide_only_whether_block_scales_use_fp8_tensor_cores) {
    static const struct {
        const char *options;
        bool allows;
    } cases[] = {
        {"", true},
        {", algorithm=dot_any_f8_any_f8_f32", true},
        {", algorithm=dot_any_f8_any_f8_f32_fast_accum", true},
        {", operand_precision={highest,highest}", false},
        {", algorithm=dot_f32_f32_f32", false},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        dotrt_plan *by_rows = plan_for_h100(fp8_with_options(1, cases[i].options),
                                            (dotrt_plan_options){.solver = "fp8"});

        cr_expect(is_solved_by(by_rows, "fp8"), "%s", cases[i].options);
        cr_expect_eq(reads_stored_elements(fp8_with_options(32, cases[i].options)), cases[i].allows,
                     "%s", cases[i].options);
        dotrt_plan_release(by_rows);
    }
}

Test(quantised, a_scaled_dot_does_not_round_its_weights_unasked) {
    dotrt_plan *plan = plan_for_h100(scaled_weights("bf16", "bf16[]", "s4", "bf16", ""),
                                     (dotrt_plan_options){.solver = "dequant"});
    cr_expect_not(is_solved_by(plan, "dequant"));
    dotrt_plan_release(plan);
}

/* Each multiplication has an fp8 factor, and the one before it as its scale. */
Test(quantised, a_long_chain_of_scales_is_planned) {
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    cr_assert_not_null(stream);

    fputs("q = f8e4m3fn[16,16] parameter(0)\nc = bf16[16,16] convert(q)\n"
          "x0 = bf16[16,16] parameter(1)\n",
          stream);
    for (int i = 0; i < 20000; i++)
        fprintf(stream, "x%d = multiply(c, x%d)\n", i + 1, i);
    fputs("y = dot(x20000, c), " BY_ROWS, stream);
    cr_assert_eq(fclose(stream), 0);

    dotrt_program *program;
    ASSERT_OK(dotrt_program_parse(text, length, NULL, &program));

    dotrt_plan *plan = plan_for_h100(program, (dotrt_plan_options){0});
    cr_expect_str_eq(statistics_of(plan, "fp8-dots"), "narrowed=1");
    dotrt_plan_release(plan);
    free(text);
}

Test(quantised, arithmetic_that_wraps_or_rounds_to_8_bits_is_no_dequantisation) {
    static const char text[] =
        "x = %s[64,256] parameter(0)\nq = %s[256,256] parameter(1)\n"
        "s = %s[] parameter(2)\nall = %s[256,256] broadcast(s), dimensions={}\n"
        "w = multiply(q, all)\ny = bf16[64,256] dot(x, w), " BY_ROWS;
    const char *fp8 = "f8e4m3fn";

    for (int is_fp8 = 0; is_fp8 < 2; is_fp8++) {
        const char *type = is_fp8 ? fp8 : "s8";
        dotrt_plan *plan =
            plan_for_h100(parse(text, is_fp8 ? fp8 : "bf16", type, type, type),
                          (dotrt_plan_options){.solver = is_fp8 ? "fp8" : "dequant"});

        /* The solver may take the dot, but only with the multiplication left outside. */
        FOR_EACH(const struct step *, step, plan->steps) {
            cr_expect(!step->thunk->solver->keeps_weights_narrow ||
                      step->thunk->nest.accesses.count == 3);
        }
        dotrt_plan_release(plan);
    }
}
