/* Elementwise fusion of values with several readers: which values are recomputed, stored or
 * merged. */
#include "tests/thunks/support.h"

#define SUM "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"

static const dotrt_plan_options defaults = {0};

/* The sums of the rows and of the columns of `v`, which no one thunk can give. */
static dotrt_program *sums_of(const char *type, const char *value) {
    return parse(SUM "ENTRY e {\nx = %s[48,40] parameter(0)\nzero = f32[] constant(0)\n%s\n"
                     "rows = reduce(v, zero), dimensions={1}, to_apply=sum\n"
                     "columns = reduce(v, zero), dimensions={0}, to_apply=sum\n"
                     "ROOT both = tuple(rows, columns)\n}",
                 type, value);
}

static int64_t bytes_between(dotrt_program *program) {
    dotrt_plan *plan = plan_for_h100(program, defaults);
    int64_t bytes = plan->arena_bytes;

    dotrt_plan_release(plan);
    return bytes;
}

PLAN_TEST(elementwise_fusion, a_widened_array_is_read_again_and_not_stored) {
    static const char widened[] = "w = f32[48,40] convert(x)\nv = multiply(w, w)";

    expect_optimised(device, sums_of("bf16", widened), defaults, "fuse", "repeated=2", 2);
    cr_expect_eq(bytes_between(sums_of("bf16", widened)), 0);
}

Test(elementwise_fusion, a_costly_or_narrowed_value_is_stored) {
    cr_expect_geq(bytes_between(sums_of("f32", "v = exponential(x)")), 48 * 40 * 4);
    cr_expect_geq(bytes_between(sums_of("f64", "v = f32[48,40] convert(x)")), 48 * 40 * 4);
}

/* The second reader of the function `e` also reads `other`. */
static dotrt_program *gated_by(const char *function, const char *other) {
    return parse(SUM "ENTRY e {\nx = f32[48,40] parameter(0)\ng = f32[48,40] parameter(1)\n"
                     "zero = f32[] constant(0)\ne = %s(x)\ny = multiply(e, g)\n"
                     "rows = reduce(y, zero), dimensions={1}, to_apply=sum\nd = add(e, %s)\n"
                     "columns = reduce(d, zero), dimensions={0}, to_apply=sum\n"
                     "ROOT both = tuple(rows, columns)\n}",
                 function, other);
}

PLAN_TEST(elementwise_fusion, an_activation_is_recomputed_where_its_argument_is_read_anyway) {
    expect_optimised(device, gated_by("erfc", "x"), defaults, "fuse", "fused=2 repeated=1", 2);
    cr_expect_eq(bytes_between(gated_by("erfc", "x")), 0);
    cr_expect_geq(bytes_between(gated_by("erfc", "g")), 48 * 40 * 4);
    cr_expect_geq(bytes_between(gated_by("lgamma", "x")), 48 * 40 * 4);
}

/* The gradients of a layer norm, as automatic differentiation writes them, with the sums for the
 * scale first and those for the bias before the norm last. */
static const char norm_gradients[] =
    SUM "ENTRY e {\nx = bf16[4096,%1$d] parameter(0)\ndy = bf16[4096,%1$d] parameter(1)\n"
        "mean = f32[4096] parameter(2)\nfactor = f32[4096] parameter(3)\n"
        "scale = bf16[%1$d] parameter(4)\nzero = f32[] constant(0)\n"
        "means = f32[4096,%1$d] broadcast(mean), dimensions={0}\n"
        "factors = f32[4096,%1$d] broadcast(factor), dimensions={0}\n"
        "wide_scale = f32[%1$d] convert(scale)\n"
        "scales = f32[4096,%1$d] broadcast(wide_scale), dimensions={1}\n"
        "wide = f32[4096,%1$d] convert(x)\ng = f32[4096,%1$d] convert(dy)\n"
        "centred = subtract(wide, means)\nunit = multiply(centred, factors)\nterms = "
        "multiply(unit, g)\n"
        "dscale = reduce(terms, zero), dimensions={0}, to_apply=sum\n"
        "dunit = multiply(g, scales)\nalong = multiply(dunit, unit)\n"
        "slope = reduce(along, zero), dimensions={1}, to_apply=sum\n"
        "slopes = f32[4096,%1$d] broadcast(slope), dimensions={0}\n"
        "tilt = multiply(slopes, unit)\nlevel = subtract(dunit, tilt)\ndcentred = multiply(level, "
        "factors)\n"
        "shift = reduce(dcentred, zero), dimensions={1}, to_apply=sum\n"
        "shifts = f32[4096,%1$d] broadcast(shift), dimensions={0}\n"
        "wide_dx = subtract(dcentred, shifts)\ndx = bf16[4096,%1$d] convert(wide_dx)\n"
        "rounded = f32[4096,%1$d] convert(dx)\n"
        "dbias = reduce(rounded, zero), dimensions={0}, to_apply=sum\n"
        "ROOT all = tuple(dx, dscale, dbias)\n}";

/* One kernel goes along the rows and one along the columns, and each column sum has a second. */
PLAN_TEST(elementwise_fusion, a_norms_gradients_take_two_passes_and_store_no_wide_array) {
    expect_optimised(device, parse(norm_gradients, 64), defaults, "merge", "merged=1", 4);
    cr_expect_lt(bytes_between(parse(norm_gradients, 768)), 4096 * 768);
}

/* The square is not exact in bf16, so both readers have to round it alike. */
DEVICE_TEST(elementwise_fusion, each_recomputation_has_the_same_value) {
    struct trial trial =
        begin_trial(device, parse("larger { a = bf16[] parameter(0)  b = bf16[] parameter(1)\n"
                                  "ROOT c = bf16[] maximum(a, b) }\n"
                                  "ENTRY e {\nx = bf16[6,5] parameter(0)\nv = multiply(x, x)\n"
                                  "low = bf16[] constant(-inf)\n"
                                  "r = reduce(v, low), dimensions={1}, to_apply=larger\n"
                                  "most = reduce(r, low), dimensions={0}, to_apply=larger\n"
                                  "all = bf16[6,5] broadcast(most), dimensions={}\n"
                                  "ROOT same = compare(v, all), direction=EQ\n}"));

    fill_parameter(&trial, 0, 1.0078125);
    run_trial(&trial);
    expect_all(&trial, 0, 1);
    trial_release(&trial);
}

static const char two_sums[] =
    SUM "ENTRY e {\nx = f32[96,200] parameter(0)\nzero = f32[] constant(0)\ns = multiply(x, x)\n"
        "first = reduce(x, zero), dimensions={0}, to_apply=sum\n"
        "second = reduce(s, zero), dimensions={%d}, to_apply=sum\n"
        "ROOT both = tuple(first, second)\n}";

PLAN_TEST(elementwise_fusion, sums_along_the_same_axis_are_one_step) {
    expect_optimised(device, parse(two_sums, 0), defaults, "merge", "merged=1", 1);
    expect_optimised(device, parse(two_sums, 1), defaults, "merge", "", 2);
}

PLAN_TEST(elementwise_fusion, a_norm_that_keeps_its_scale_is_one_step) {
    expect_optimised(device,
                     parse(SUM
                           "ENTRY e {\nx = f32[96,200] parameter(0)\nzero = f32[] constant(0)\n"
                           "s = multiply(x, x)\nt = reduce(s, zero), dimensions={1}, to_apply=sum\n"
                           "scale = rsqrt(t)\nall = f32[96,200] broadcast(scale), dimensions={0}\n"
                           "y = multiply(x, all)\nROOT both = tuple(y, scale)\n}"),
                     defaults, "fuse", "fused=3", 1);
}

PLAN_TEST(elementwise_fusion, nothing_merges_across_a_dot_that_stands_between) {
    expect_optimised(device,
                     parse("x = f32[64,64] parameter(0)\nw = f32[64,64] parameter(1)\n"
                           "a = sine(x)\nd = dot(a, w), " BY_COLUMNS "\nROOT y = atan2(x, d)"),
                     (dotrt_plan_options){.disable_passes = "products"}, "merge", "", 3);
}

/* Both accesses have 16 points, but one overlaps itself and reaches only 7 elements. */
DEVICE_TEST(elementwise_fusion, an_overlapping_access_is_not_merged_with_a_dense_one) {
    check_program(
        device, parse("{\"format\": \"dotrt.program/1\", \"name\": \"windows\", \"instructions\": ["
                      "{\"name\": \"x\", \"op\": \"parameter\", \"shape\": \"f32[16,16]\","
                      " \"strides\": [1, 1]},"
                      "{\"name\": \"a\", \"op\": \"slice\", \"operands\": [\"x\"],"
                      " \"slice\": [[0, 4, 1], [0, 4, 1]]},"
                      "{\"name\": \"b\", \"op\": \"slice\", \"operands\": [\"x\"],"
                      " \"slice\": [[0, 1, 1], [0, 16, 1]]},"
                      "{\"name\": \"p\", \"op\": \"negate\", \"operands\": [\"a\"]},"
                      "{\"name\": \"q\", \"op\": \"abs\", \"operands\": [\"b\"]}],"
                      "\"results\": [\"p\", \"q\"]}"));
}

Test(elementwise_fusion, large_values_are_not_computed_early) {
    dotrt_plan *plan =
        plan_for_h100(parse("x = f32[512,512] parameter(0)\nw = f32[512,512] parameter(1)\n"
                            "a = sine(x)\nd = dot(a, w), " BY_COLUMNS "\n"
                            "b = cosine(x)\ne = dot(b, w), " BY_ROWS "\nROOT both = tuple(d, e)"),
                      (dotrt_plan_options){.disable_passes = "products", .max_branches = 1});

    cr_expect_eq(plan->arena_bytes, 512 * 512 * 4);
    dotrt_plan_release(plan);
}
