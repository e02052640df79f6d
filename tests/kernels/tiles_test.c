/* Every generated solver in every tile config, at sizes that leave partial tiles in M, N and K.
 * tile_check.h describes the method. */
#include "tests/kernels/tile_check.h"

#include "runtime/cuda/cost/tensor_cores.h"

/* The formatter would break the programs and the tables into one field a line. */
/* clang-format off */

/* ---- Programs -------------------------------------------------------------------------------- */

/* Both operands are K-major. */
#define GEMM(operand, result)                                                                      \
    "x = " operand "[$B,$M,$K] parameter(0)\nw = " operand "[$B,$N,$K] parameter(1)\n"             \
    "d = " result "[$B,$M,$N] einsum(x, w), equation=\"bmk,bnk->bmn\"\n"

/* The operands are M-major and N-major, and a batch shares the weights. */
#define TRANSPOSED_GEMM(operand, result)                                                           \
    "x = " operand "[$B,$K,$M] parameter(0)\nw = " operand "[$K,$N] parameter(1)\n"                \
    "d = " result "[$B,$M,$N] einsum(x, w), equation=\"bkm,kn->bmn\"\n"

/* Its loads vary along the columns, and along all dimensions. */
#define BIAS_AND_RESIDUAL(type)                                                                    \
    "bias = " type "[$N] parameter(2)\nresidual = " type "[$B,$M,$N] parameter(3)\n"               \
    "biases = " type "[$B,$M,$N] broadcast(bias), dimensions={2}\n"                                \
    "biased = add(d, biases)\nROOT y = subtract(biased, residual)"

/* The two factors differ, so that exchanging the accumulators shows. */
#define GATED_PAIR(type)                                                                           \
    GEMM(type, type)                                                                               \
    "up = " type "[$B,$N,$K] parameter(2)\nu = einsum(x, up), equation=\"bmk,bnk->bmn\"\n"         \
    "gate = abs(d)\nROOT y = multiply(gate, u)"

#define GROUP(type)                                                                                \
    "x = " type "[$M,$K] parameter(0)\nw = " type "[$N,$K] parameter(1)\n"                         \
    "x2 = " type "[$M,$K] parameter(2)\nw2 = " type "[72,$K] parameter(3)\n"                       \
    "a = dot(x, w), " BY_ROWS "\nb = dot(x2, w2), " BY_ROWS "\nROOT both = tuple(a, b)"

#define DEQUANTIZED_WEIGHTS(narrow)                                                                \
    "x = bf16[$M,$K] parameter(0)\nq = " narrow "[$N,$K] parameter(1)\n"                           \
    "scale = bf16[$N] parameter(2)\nscales = bf16[$N,$K] broadcast(scale), dimensions={0}\n"       \
    "wide = bf16[$N,$K] convert(q)\nw = multiply(wide, scales)\nROOT y = dot(x, w), " BY_ROWS

#define SCALED_S8_GEMM                                                                             \
    GEMM("s8", "s32")                                                                              \
    "scale = f32[$N] parameter(2)\nscales = f32[$B,$M,$N] broadcast(scale), dimensions={2}\n"      \
    "f = f32[$B,$M,$N] convert(d)\nscaled = multiply(f, scales)\n"                                 \
    "ROOT y = bf16[$B,$M,$N] convert(scaled)"

/* $B experts share out the rows. */
#define RAGGED_ROWS(type)                                                                          \
    "x = " type "[$M,$K] parameter(0)\nw = " type "[$B,$N,$K] parameter(1)\n"                      \
    "sizes = s64[$B] parameter(2)\nROOT y = ragged-dot(x, w, sizes), lhs_contracting_dims={1}, "   \
    "rhs_contracting_dims={2}, lhs_ragged_dims={0}, rhs_group_dims={0}"

/* The gradient of the experts' weights. */
#define RAGGED_K(type)                                                                             \
    "x = " type "[$K,$M] parameter(0)\ng = " type "[$K,$N] parameter(1)\n"                         \
    "sizes = s64[$B] parameter(2)\nROOT y = ragged-dot(x, g, sizes), lhs_contracting_dims={0}, "   \
    "rhs_contracting_dims={0}, lhs_ragged_dims={0}"

/* ---- GEMMs ----------------------------------------------------------------------------------- */

KERNEL_TEST(tiles, skinny) {
    static const struct tile_case cases[] = {
        {"an epilogue", GEMM("bf16", "bf16") BIAS_AND_RESIDUAL("bf16"), 7, {2, 19, 50, 520, 2},
         {2, 19, 2050, 1544}},
        {"a gated pair", GATED_PAIR("f16"), 10, {1, 7, 99, 328, 2}, {1, 7, 2201, 840}},
        {"s4 weights", DEQUANTIZED_WEIGHTS("s4"), 7, {1, 1, 150, 608, 2}, {1, 1, 2200, 1056}},
        {"a group", GROUP("bf16"), 7, {1, 12, 140, 200, 2}, {1, 12, 1100, 1000}},
        {"split-K", TRANSPOSED_GEMM("f16", "f32"), 18, {1, 5, 24, 9001}, {1, 5, 72, 40001},
         .splits_k = true},
    };
    CHECK_TILES("skinny", 0, cases);
}

KERNEL_TEST(tiles, persistent_skinny_blocks_take_every_strip) {
    /* One step of K, several steps, and a batch with more rows than a strip has. */
    static const struct tile_sizes sizes[] = {
        {1, 16, 200, 512, 5}, {1, 7, 99, 4200, 5}, {2, 19, 50, 520, 5}};

    for (int i = 0; i < COUNT_OF(sizes); i++)
        check_tile_config(device, "skinny", 9,
                          &(struct tile_case){"a GEMM", GEMM("bf16", "bf16"), 7, sizes[i],
                                              sizes[i]});
}

KERNEL_TEST(tiles, small) {
    static const struct tile_case cases[] = {
        {"an epilogue", GEMM("f32", "f32") BIAS_AND_RESIDUAL("f32"), 21, {37, 7, 13, 9},
         {3001, 7, 13, 9}},
        {"a gated pair", GATED_PAIR("bf16"), 7, {11, 15, 10, 33}, {1001, 15, 10, 33}},
        {"s8", GEMM("s8", "s32"), 0, {5, 21, 19, 64}, {701, 21, 19, 64}},
        {"shared weights", TRANSPOSED_GEMM("f64", "f64"), 49, {21, 9, 5, 17}, {5003, 9, 5, 17}},
    };
    CHECK_TILES("small", 0, cases);
}

KERNEL_TEST(tiles, strided) {
    static const struct tile_case cases[] = {
        {"an epilogue", GEMM("bf16", "bf16") BIAS_AND_RESIDUAL("bf16"), 7, {1, 131, 133, 200, 2},
         {3, 531, 645, 840}},
        {"a gated pair", GATED_PAIR("f16"), 10, {1, 130, 70, 200, 2}, {1, 530, 650, 712}},
        {"odd strides", TRANSPOSED_GEMM("f16", "f32"), 18, {2, 35, 131, 139, 2},
         {2, 403, 517, 651}},
        {"a group", GROUP("bf16"), 7, {1, 70, 90, 264, 2}, {1, 300, 520, 456}},
        {"ragged rows", RAGGED_ROWS("bf16"), 7, {4, 200, 40, 72}, {13, 1500, 300, 456}},
        {"a ragged K", RAGGED_K("f16"), 10, {3, 40, 50, 200}, {9, 200, 264, 2500}},
        {"s8", SCALED_S8_GEMM, 7, {1, 40, 50, 528, 2}, {2, 300, 411, 1040}},
        {"s8 weights", DEQUANTIZED_WEIGHTS("s8"), 7, {1, 40, 50, 208, 2}, {1, 300, 411, 720}},
        {"split-K", GEMM("f32", "f32"), 21, {1, 18, 20, 1100}, {1, 70, 90, 20001},
         .splits_k = true},
    };
    CHECK_TILES("strided", 0, cases);
}

#define RECURRENCE                                                                                 \
    "x = f32[$M,$K] parameter(0)\nw = f32[$K,$K] parameter(1)\na = dot(x, w), " BY_COLUMNS         \
    "\nb = dot(a, w), " BY_COLUMNS "\nc = dot(b, w), " BY_COLUMNS                                  \
    "\nROOT d = dot(c, w), " BY_COLUMNS

KERNEL_TEST(tiles, chain) {
    static const struct tile_case cases[] = {
        {"an MLP",
         "x = f16[$M,$K] parameter(0)\nup = f16[$N,$K] parameter(1)\n"
         "down = f16[$N,$K] parameter(2)\nh = dot(x, up), " BY_ROWS "\na = abs(h)\n"
         "d = dot(a, down), " BY_COLUMNS "\nROOT y = add(x, d)",
         10, {1, 19, 150, 40}, {1, 1001, 300, 136}},
        {"a recurrence", RECURRENCE, 21, {1, 11, 0, 24}, {1, 1001, 0, 56}},
        {"a reduction between GEMMs",
         "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
         "ENTRY e {\nx = f32[$M,$K] parameter(0)\nup = f32[$N,$K] parameter(1)\n"
         "down = f32[$K,$N] parameter(2)\nh = dot(x, up), " BY_ROWS "\nzero = f32[] constant(0)\n"
         "total = reduce(h, zero), dimensions={1}, to_apply=sum\n"
         "totals = f32[$M,$N] broadcast(total), dimensions={0}\ncentered = subtract(h, totals)\n"
         "ROOT y = dot(centered, down), " BY_ROWS "\n}",
         19, {1, 5, 70, 33}, {1, 1001, 200, 65}},
    };
    CHECK_TILES("chain", 0, cases);
}

/* ---- Hopper's GEMMs -------------------------------------------------------------------------- */

/* With so few SMs, each persistent block has several tiles, and its pipeline's stages wrap around.
 * Only the two ping-pong configs, which are for s8, may decline. */
KERNEL_TEST(tiles, hopper) {
    static const struct tile_case cases[] = {
        {"an epilogue", GEMM("bf16", "bf16") BIAS_AND_RESIDUAL("bf16"), 7, {1, 130, 521, 136, 2},
         {2, 650, 1099, 1096, 6}},
        {"a gated pair", GATED_PAIR("f16"), 10, {1, 130, 264, 136, 2}, {1, 900, 1096, 584, 10}},
        {"transposed operands", TRANSPOSED_GEMM("f16", "f32"), 18, {1, 136, 264, 200, 2},
         {1, 904, 1096, 1201, 6}},
        {"a group", GROUP("bf16"), 7, {1, 130, 264, 136, 2}, {1, 390, 520, 200, 6}},
    };
    require_hopper(device);
    CHECK_TILES("hopper", 4, cases);
}

/* Two configs keep a whole 128 by 256 tile in shared memory, and have no room for s32. */
KERNEL_TEST(tiles, hopper_with_s8) {
    static const struct tile_case cases[] = {
        {"s32 results", GEMM("s8", "s32"), 0, {1, 70, 521, 272, 2}, {2, 650, 1099, 2192, 6}},
        {"an epilogue", SCALED_S8_GEMM, 7, {1, 130, 424, 144, 2}, {1, 900, 1304, 656, 10}},
    };
    require_hopper(device);
    CHECK_TILES("hopper", 4, cases);
}

/* Rows that TMA cannot read, a prologue, and axes that do not fold. */
KERNEL_TEST(tiles, hopper_packs_its_operands) {
    static const struct tile_case cases[] = {
        {"odd sizes", GEMM("bf16", "bf16"), 7, {2, 70, 131, 67, 2}, {2, 650, 1099, 1097, 6},
         .helpers = 2},
        {"odd transposed sizes", TRANSPOSED_GEMM("s8", "s32"), 0, {2, 70, 131, 67, 2},
         {2, 651, 1099, 1097, 6}, .helpers = 2},
        {"a gated pair", GATED_PAIR("f16"), 10, {1, 70, 72, 67, 2}, {1, 900, 1096, 583, 10},
         .helpers = 2},
        {"s4 weights", DEQUANTIZED_WEIGHTS("s4"), 7, {1, 70, 150, 72, 2}, {1, 300, 2200, 1056},
         .helpers = 1},
        {"split-K", GEMM("bf16", "bf16"), 7, {1, 18, 20, 4200}, {1, 70, 90, 40008},
         .splits_k = true},
    };
    require_hopper(device);
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_tile_config(device, "hopper", i % 2 ? 8 : 3, &cases[i]);
}

/* One helper step splits B. The configs with 192 columns or more have no registers for f32, and
 * neither has the one with 512 threads. */
KERNEL_TEST(tiles, hopper_with_f32) {
    static const struct tile_case cases[] = {
        {"an epilogue", GEMM("f32", "f32") BIAS_AND_RESIDUAL("f32"), 21, {1, 130, 133, 104, 2},
         {2, 650, 1099, 1096, 6}, .helpers = 1},
        {"transposed operands", TRANSPOSED_GEMM("f32", "f32"), 21, {1, 136, 68, 99, 2},
         {1, 904, 1096, 1201, 6}, .helpers = 1},
        {"odd sizes", GEMM("f32", "f32"), 21, {1, 131, 70, 67, 2}, {2, 651, 519, 1097, 6},
         .helpers = 2},
        {"split-K", GEMM("f32", "f32"), 21, {1, 18, 20, 1100}, {1, 70, 90, 20004}, .helpers = 1,
         .splits_k = true},
    };
    require_hopper(device);
    CHECK_TILES("hopper", 12, cases);
}

/* More than two waves of the largest tiles on an H100's 132 SMs. */
static void fill_the_gpu(dotrt_device *device) {
    static const struct tile_case cases[] = {
        {"bf16", GEMM("bf16", "bf16"), 7, .on_gpu = {1, 2100, 4104, 328}},
        {"s8", GEMM("s8", "s32"), 0, .on_gpu = {1, 2100, 4104, 656}},
    };
    require_hopper(device);
    CHECK_TILES("hopper", 2, cases);
}

Test(tiles, hopper_on_all_sms_on_cuda) {
    run_on_device("cuda", fill_the_gpu);
}

KERNEL_TEST(tiles, ping_pong_warpgroups_alternate_tiles) {
    /* A block has one tile, an odd number, and an even number. The longest K wraps the stages. */
    static const struct tile_sizes sizes[] = {
        {1, 70, 100, 800, 2}, {1, 130, 361, 272, 2}, {1, 257, 200, 48, 2}};

    require_hopper(device);
    for (int i = 0; i < 2 * COUNT_OF(sizes); i++)
        check_tile_config(
            device, "hopper", 12 + i % 2,
            &(struct tile_case){"a GEMM", GEMM("s8", "s32"), 0, sizes[i / 2], sizes[i / 2]});
}

KERNEL_TEST(tiles, ping_pong_runs_an_epilogue_with_loads) {
    static const struct tile_sizes sizes = {1, 130, 424, 144, 2};

    require_hopper(device);
    for (int config = 12; config <= 13; config++)
        check_tile_config(device, "hopper", config,
                          &(struct tile_case){"an epilogue", SCALED_S8_GEMM, 7, sizes, sizes});
}

#define S8_GEMM_INTO(type) GEMM("s8", "s32") "ROOT y = " type "[$B,$M,$N] convert(d)"

/* Several clusters take a few waves, of which the last has narrower tiles. */
KERNEL_TEST(tiles, ping_pong_narrows_its_last_tiles) {
    static const struct {
        const char *name, *text;
        int config;
        struct tile_sizes sizes;
    } cases[] = {
        {"stores of 4 elements", S8_GEMM_INTO("s32"), 13, {1, 140, 1044, 144, 6}},
        {"stores of 8 elements", S8_GEMM_INTO("bf16"), 12, {1, 250, 840, 144, 6}},
        {"stores through shared memory", S8_GEMM_INTO("s32"), 13, {1, 129, 1042, 144, 6}},
        {"a wave with both widths", S8_GEMM_INTO("s8"), 13, {2, 130, 1896, 144, 10}},
    };

    require_hopper(device);
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_tile_config(
            device, "hopper", cases[i].config,
            &(struct tile_case){cases[i].name, cases[i].text, 7, cases[i].sizes, cases[i].sizes});
}

/* ---- Attention ------------------------------------------------------------------------------- */

/* $M queries and $N keys, with heads of $K. The scaled scores `s` have a deviation of about 1.3. */
#define SCORES(operand, score)                                                                     \
    "q = " operand "[$B,$M,$K] parameter(0)\nk = " operand "[$B,$N,$K] parameter(1)\n"             \
    "v = " operand "[$B,$N,$K] parameter(2)\n"                                                     \
    "d = " score "[$B,$M,$N] einsum(q, k), equation=\"bmd,bnd->bmn\"\n"                            \
    "half = " score "[] constant(0.5)\nhalves = " score "[$B,$M,$N] broadcast(half), "             \
    "dimensions={}\ns = multiply(d, halves)\nlow = " score "[] constant(-inf)\n"

#define CAUSAL_MASK(type)                                                                          \
    "row = s32[$B,$M,$N] iota(), iota_dimension=1\n"                                               \
    "column = s32[$B,$M,$N] iota(), iota_dimension=2\n"                                            \
    "seen = compare(row, column), direction=GE\n"                                                  \
    "lows = " type "[$B,$M,$N] broadcast(low), dimensions={}\nmasked = select(seen, s, lows)\n"

#define REDUCERS(type)                                                                             \
    "larger { a = " type "[] parameter(0)  b = " type "[] parameter(1)  ROOT c = maximum(a, b) }\n"\
    "sum { a = " type "[] parameter(0)  b = " type "[] parameter(1)  ROOT c = add(a, b) }\n"

#define SOFTMAX(type, scores)                                                                      \
    "most = reduce(" scores ", low), dimensions={2}, to_apply=larger\n"                            \
    "mosts = " type "[$B,$M,$N] broadcast(most), dimensions={0,1}\n"                               \
    "less = subtract(" scores ", mosts)\npower = exponential(less)\n"                              \
    "zero = " type "[] constant(0)\ntotal = reduce(power, zero), dimensions={2}, to_apply=sum\n"   \
    "totals = " type "[$B,$M,$N] broadcast(total), dimensions={0,1}\np = divide(power, totals)\n"

#define ONLINE_SOFTMAX                                                                             \
    REDUCERS("f16") "ENTRY e {\n" SCORES("f16", "f16") SOFTMAX("f16", "s")                         \
    "ROOT out = einsum(p, v), equation=\"bmn,bnd->bmd\"\n}"

/* The three wgmma configs need Hopper. */
static int wgmma_configs_lacking(const dotrt_device *device) {
    return gpu_has(&device->target, GPU_WGMMA) ? 0 : 11;
}

KERNEL_TEST(tiles, attention_forward) {
    static const struct tile_case cases[] = {
        {"an online softmax", ONLINE_SOFTMAX, 10, {1, 135, 270, 40}, {6, 531, 777, 64},
         .is_inexact = true},
        {"a causal mask and row statistics",
         REDUCERS("f32") "ENTRY e {\n" SCORES("bf16", "f32") CAUSAL_MASK("f32")
         SOFTMAX("f32", "masked") "h = bf16[$B,$M,$N] convert(p)\n"
         "out = einsum(h, v), equation=\"bmn,bnd->bmd\"\nROOT all = tuple(out, most, total)\n}",
         7, {1, 150, 150, 32}, {5, 650, 650, 128}, .is_inexact = true},
        {"gated scores with no softmax",
         "q = bf16[$B,$M,$K] parameter(0)\nk = bf16[$B,$K,$N] parameter(1)\n"
         "gate = bf16[$B,$M,$N] parameter(2)\nv = bf16[$B,$N,$K] parameter(3)\n"
         "s = einsum(q, k), equation=\"bmd,bdn->bmn\"\np = multiply(s, gate)\n"
         "ROOT out = einsum(p, v), equation=\"bmn,bnd->bmd\"",
         7, {2, 70, 176, 61}, {6, 403, 560, 61}},
    };
    CHECK_TILES("attention", wgmma_configs_lacking(device), cases);
}

/* The probabilities are recomputed from each row's log-sum-exp, as in FlashAttention. */
#define BACKWARD(type, mask, scores, results)                                                      \
    SCORES(type, "f32") mask                                                                       \
    "g = " type "[$B,$M,$K] parameter(3)\n"                                                        \
    "lse = f32[$B,$M] parameter(4)\ndelta = f32[$B,$M] parameter(5)\n"                             \
    "lses = f32[$B,$M,$N] broadcast(lse), dimensions={0,1}\n"                                      \
    "deltas = f32[$B,$M,$N] broadcast(delta), dimensions={0,1}\n"                                  \
    "less = subtract(" scores ", lses)\np = exponential(less)\n"                                   \
    "h = " type "[$B,$M,$N] convert(p)\ndv = einsum(h, g), equation=\"bmn,bmd->bnd\"\n"            \
    "dp = f32[$B,$M,$N] einsum(g, v), equation=\"bmd,bnd->bmn\"\n"                                 \
    "centered = subtract(dp, deltas)\nwide = multiply(p, centered)\n"                              \
    "ds = " type "[$B,$M,$N] convert(wide)\ndq = einsum(ds, k), equation=\"bmn,bnd->bmd\"\n"       \
    "dk = einsum(ds, q), equation=\"bmn,bmd->bnd\"\nROOT all = tuple(" results ")"

KERNEL_TEST(tiles, attention_backward) {
    static const struct tile_case cases[] = {
        {"causal gradients", BACKWARD("bf16", CAUSAL_MASK("f32"), "masked", "dq, dk, dv"), 7,
         {1, 135, 140, 24}, {5, 531, 600, 64}, .kernels = 2, .is_inexact = true},
        {"unmasked gradients", BACKWARD("f16", "", "s", "dq, dk, dv"), 10,
         {1, 140, 135, 24}, {3, 600, 403, 128}, .kernels = 2, .is_inexact = true},
        {"dK without dV", BACKWARD("bf16", CAUSAL_MASK("f32"), "masked", "dq, dk"), 7,
         {1, 135, 140, 24}, {3, 403, 600, 24}, .kernels = 2, .is_inexact = true},
    };

    /* The tile of 192 by 128 has no registers for two tiles of scores. */
    CHECK_TILES("attention", (int)max64(1, wgmma_configs_lacking(device)), cases);
}

/* ---- Named dimensions ------------------------------------------------------------------------ */

struct bucket_case {
    const char *solver;
    int config;
    struct tile_case tile_case;
};

#define CHECK_IN_BUCKETS(cases)                                                                    \
    for (int i = 0; i < COUNT_OF(cases); i++)                                                      \
        check_tile_config(device, (cases)[i].solver, (cases)[i].config, &(cases)[i].tile_case)

/* Most sizes here need fewer tiles, steps of K or partitions than the top of their bucket. */
KERNEL_TEST(tiles, gemms_inside_a_bucket) {
    static const struct bucket_case cases[] = {
        {"skinny", 9, {"an epilogue", GEMM("bf16", "bf16") BIAS_AND_RESIDUAL("bf16"), 7,
                       {3, 13, 66, 520, 2}, {3, 13, 2050, 1544}, .named = "BMNK"}},
        {"skinny", 1, {"split-K", TRANSPOSED_GEMM("f16", "f32"), 18, {1, 5, 24, 8301},
                       {1, 5, 72, 33001}, .splits_k = true, .named = "MK"}},
        {"small", 1, {"matrices of any size", GEMM("f32", "f32") BIAS_AND_RESIDUAL("f32"), 21,
                      {33, 6, 13, 9}, {2101, 6, 13, 9}, .named = "BMNK"}},
        {"small", 3, {"a long m", TRANSPOSED_GEMM("f64", "f64"), 49, {2, 263, 5, 7},
                      {2, 100003, 5, 7}, .named = "M"}},
        {"strided", 7, {"a group", GROUP("bf16"), 7, {1, 130, 131, 264, 2}, {1, 520, 530, 1032},
                        .named = "MNK"}},
        {"strided", 11, {"ragged rows", RAGGED_ROWS("bf16"), 7, {5, 260, 40, 72},
                         {13, 1100, 300, 456}, .named = "BM"}},
        {"chain", 3, {"a recurrence", RECURRENCE, 21, {1, 9, 0, 24}, {1, 1027, 0, 56},
                      .named = "M"}},
    };
    CHECK_IN_BUCKETS(cases);
}

/* The keys end inside a tile, and then exactly with a tile. */
KERNEL_TEST(tiles, attention_inside_a_bucket) {
    static const struct bucket_case cases[] = {
        {"attention", 4, {"a partial tile", ONLINE_SOFTMAX, 10, {3, 65, 131, 40}, {5, 531, 777, 64},
                          .is_inexact = true, .named = "BMN"}},
        {"attention", 7, {"whole tiles", ONLINE_SOFTMAX, 10, {1, 33, 144, 16}, {5, 531, 784, 64},
                          .is_inexact = true, .named = "N"}},
    };
    CHECK_IN_BUCKETS(cases);
}

KERNEL_TEST(tiles, wgmma_inside_a_bucket) {
    static const struct bucket_case cases[] = {
        {"hopper", 3, {"a cluster", GEMM("bf16", "bf16") BIAS_AND_RESIDUAL("bf16"), 7,
                       {3, 33, 130, 136, 2}, {3, 1030, 1099, 1032, 6}, .named = "BMNK"}},
        {"hopper", 9, {"transposed operands", TRANSPOSED_GEMM("f16", "f32"), 18,
                       {1, 136, 72, 520, 2}, {1, 520, 1096, 1201, 6}, .named = "MK"}},
        {"hopper", 12, {"ping-pong", GEMM("s8", "s32"), 0, {1, 130, 324, 144, 2},
                        {1, 1030, 1304, 528, 10}, .named = "MN"}},
        {"hopper", 14, {"f32", GEMM("f32", "f32"), 21, {3, 33, 70, 67, 2}, {3, 1030, 1099, 1031, 6},
                        .helpers = 2, .named = "BMNK"}},
        {"attention", 8, {"gradients", BACKWARD("f16", "", "s", "dq, dk, dv"), 10,
                          {1, 130, 131, 24}, {3, 520, 403, 24}, .kernels = 2, .is_inexact = true,
                          .named = "MN"}},
    };
    require_hopper(device);
    CHECK_IN_BUCKETS(cases);
}
