/* Scatters, sorts, top-k and windows, in the short form and with XLA's computations. */
#include <stdio.h>
#include <stdlib.h>

#include "ir/formats/source.h"
#include "tests/formats/running.h"

#define X "x = f32[8] parameter(0)\n"
#define PAIR(body) "f { a = f32[] parameter(0) b = f32[] parameter(1)\n" body " }\n"
#define PAIRS(body)                                                                                \
    "f { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] parameter(2)\n"                   \
    "d = f32[] parameter(3)\n" body " }\n"
#define MAIN(body) "main { " X body " }"

#define POINTS "i = s32[4] constant({1, 9, 1, -1})\n u = f32[4] constant({10, 20, 30, 40})\n"
#define AT_POINTS ", inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
#define SCATTER(to_apply) MAIN(POINTS "y = scatter(x, i, u)" AT_POINTS ", to_apply=" to_apply)
#define SORT MAIN("y = sort(x), dimensions={0}, to_apply=f")
#define WINDOW(window) MAIN("z = f32[] constant(0)\n y = reduce-window(x, z), " window)

static const double elements[] = {3, 0.0, -1, 4, -0.0, -5, 4, 2};

static double element(int parameter, int position) {
    return elements[(parameter + position) % COUNT_OF(elements)];
}

/* The expected text lists each result's elements, with "|" between results. */
static void judge_text(const struct run *run, const struct results *results) {
    char text[1024] = "";

    for (int i = 0, used = 0; i < results->count; i++) {
        for (int at = 0; at < results->sizes[i]; at++)
            used += snprintf(text + used, sizeof text - (size_t)used, "%s%g",
                             at > 0  ? " "
                             : i > 0 ? "|"
                                     : "",
                             results->elements[i][at]);
    }
    cr_expect_str_eq(text, run->expected, "%s gives %s", run->text, text);
}

/* The program must give the same after it is printed in either format. */
static void expect_at(dotrt_size size, const char *text, const char *expected) {
    dotrt_program *program = parse(text);
    run_everywhere(&(struct run){text, size, element, judge_text, expected});

    for (dotrt_format format = DOTRT_FORMAT_JSON; format <= DOTRT_FORMAT_HLO; format++) {
        char *printed;
        ASSERT_OK(dotrt_program_print(program, format, &printed));
        run_everywhere(&(struct run){printed, size, element, judge_text, expected});
        dotrt_text_free(printed);
    }
    dotrt_program_release(program);
}

static void expect(const char *text, const char *expected) {
    expect_at((dotrt_size){0}, text, expected);
}

static int count_op(const char *text, enum op op) {
    dotrt_program *program = parse(text);
    int count = 0;

    FOR_EACH_VALUE(const struct instruction *, instruction, program->instructions) {
        count += instruction->op == op;
    }
    dotrt_program_release(program);
    return count;
}

Test(regions, short_forms_name_their_reducers) {
    expect(SCATTER("add"), "3 40 -1 4 -0 -5 4 2");
    expect(SCATTER("assign"), "3 30 -1 4 -0 -5 4 2");
    expect(MAIN(POINTS "y = scatter(x, i, u)" AT_POINTS), "3 30 -1 4 -0 -5 4 2");
    expect(X "y = cumulative(x), dimensions={0}, to_apply=minimum", "3 0 -1 -1 -1 -5 -5 -5");
    expect(X "y = argsort(x), dimensions={0}", "5 2 4 1 7 0 3 6");
    expect(X "y = sort(x), dimensions={0}, descending=true, k=3", "4 4 3");
    expect("x = f32[4,2] parameter(0)\n y = argsort(x), dimensions={0}, k=1", "1 2");
    expect("x = pred[8] parameter(0)\n y = argsort(x), dimensions={0}", "1 4 0 2 3 5 6 7");
}

Test(regions, the_builder_takes_the_short_forms) {
    dotrt_builder *builder;
    dotrt_program *program;
    dotrt_value values[3] = {0}, unused;
    ASSERT_OK(dotrt_builder_create("built", &builder));

    dotrt_instruction steps[] = {
        {.op = "parameter", "x", .shape_text = "f32[8]"},
        {.op = "argsort", "i", values, 1, .attributes = "dimensions={0}, descending=true"},
        {.op = "cumulative", "u", values, 1, .attributes = "dimensions={0}, to_apply=maximum"},
        {.op = "scatter", "y", values, 3, .attributes = "to_apply=multiply" AT_POINTS},
        {.op = "sort", "s", values, 1, .attributes = "dimensions={0}, to_apply=add"},
    };
    for (int i = 0; i < COUNT_OF(steps); i++)
        steps[i].size = sizeof steps[i];
    for (int i = 0; i < 4; i++)
        ASSERT_OK(dotrt_builder_add(builder, &steps[i], i < 3 ? &values[i] : &values[0]));
    expect_error(dotrt_builder_add(builder, &steps[4], &unused), DOTRT_UNSUPPORTED, "comparators");

    ASSERT_OK(dotrt_builder_result(builder, values[0], NULL, -1));
    ASSERT_OK(dotrt_builder_finish(builder, &program));
    cr_expect(named(program, "i")->attributes.descending);
    cr_expect_eq(named(program, "u")->attributes.reducer, REDUCER_MAXIMUM);
    cr_expect_eq(combiner_op(named(program, "y")->attributes.combiner), OP_MULTIPLY);

    dotrt_program_release(program);
    dotrt_builder_release(builder);
}

Test(regions, a_scatter_takes_any_combiner_that_it_can_order) {
    expect(PAIR("r = add(b, a)") SCATTER("f"), "3 40 -1 4 -0 -5 4 2");
    expect(PAIR("r = subtract(a, b)") SCATTER("f"), "3 -40 -1 4 -0 -5 4 2");
    expect(PAIR("s = multiply(b, b) r = add(a, s)") SCATTER("f"), "3 1000 -1 4 -0 -5 4 2");
    expect(PAIRS("s = add(a, c) r = tuple(s, d)")
               MAIN(POINTS "y = scatter(x, x, i, u, u)" AT_POINTS ", to_apply=f"),
           "3 40 -1 4 -0 -5 4 2|3 30 -1 4 -0 -5 4 2");

    /* The one window starts out of range, and its other elements stay in their places. */
    expect(PAIR("r = subtract(b, a)")
               MAIN(POINTS "j = s32[1] constant({-1})\n y = scatter(x, j, u), to_apply=f, "
                           "update_window_dims={0}, scatter_dims_to_operand_dims={0}"),
           "17 30 41 4 -0 -5 4 2");

    expect(PAIR("r = add(a, b)") "main { x = s8[2] parameter(0) i = s32[2] constant({0, 0})\n"
                                 "u = s8[2] constant({100, 100})\n"
                                 "y = f32[2] scatter(x, i, u)" AT_POINTS ", to_apply=f }",
           "203 0");
}

#define BY_BOTH(body)                                                                              \
    PAIRS("p = compare(a, b), direction=GT\n q = compare(d, c), direction=GT\n" body)              \
    MAIN("m = abs(x)\n y = sort(m, x), dimensions={0}, to_apply=f")

Test(regions, a_comparator_gives_the_keys) {
    expect(PAIR("r = compare(a, b), direction=LT") SORT, "-5 -1 0 -0 2 3 4 4");
    expect(PAIR("r = compare(a, b), direction=LT, type=TOTALORDER") SORT, "-5 -1 -0 0 2 3 4 4");
    expect(PAIR("r = compare(a, b), direction=LT, order=TOTAL") SORT, "-5 -1 -0 0 2 3 4 4");
    expect(PAIR("r = compare(a, b), direction=LT, order=PARTIAL") SORT, "-5 -1 0 -0 2 3 4 4");
    expect(PAIR("p = abs(a) q = abs(b) r = compare(q, p), direction=LT") SORT,
           "-5 4 4 3 2 -1 0 -0");

    static const char *const lexicographic[] = {
        BY_BOTH("e = compare(b, a), direction=EQ\n t = and(q, e) r = or(p, t)"),
        BY_BOTH("e = compare(a, b), direction=NE\n r = select(e, p, q)"),
        BY_BOTH("m = compare(a, b), direction=LT\n e = compare(p, m), direction=EQ\n"
                "r = select(e, q, p)"),
    };
    for (int i = 0; i < COUNT_OF(lexicographic); i++)
        expect(lexicographic[i], "5 4 4 3 2 1 0 0|-5 4 4 3 2 -1 0 -0");

    expect(PAIRS("p = compare(a, b), direction=LT\n q = compare(c, d), direction=GT\n"
                 "e = compare(a, b), direction=EQ\n r = select(e, q, p)")
               MAIN("s = sign(x)\n y = sort(s, x), dimensions={0}, to_apply=f"),
           "-1 -1 0 -0 1 1 1 1|-1 -5 0 -0 4 4 3 2");
}

#define TOP_K(operation)                                                                           \
    "func.func @main(%x: tensor<8xf32>) -> (tensor<2xf32>, tensor<2xi32>) {\n"                     \
    "%i = stablehlo.iota dim = 0 : tensor<8xi32>\n"                                                \
    "%y:2 = " operation " -> (tensor<2xf32>, tensor<2xi32>)\n"                                     \
    "return %y#0, %y#1 : tensor<2xf32>, tensor<2xi32> }\n"                                         \
    "func.func private @lt(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<i32>)\n"  \
    "-> tensor<i1> { %r = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> "           \
    "tensor<i1>\n return %r : tensor<i1> }"

Test(regions, every_spelling_of_top_k) {
    static const char *const largest[] = {
        MAIN("y = topk(x), k=2"),
        MAIN("y = (f32[2], s32[2]) custom-call(x), custom_call_target=\"TopK\", "
             "called_computations={f}"),
        TOP_K("chlo.top_k(%x, k = 2) : tensor<8xf32>"),
        TOP_K("\"chlo.top_k\"(%x) {k = 2 : i64} : (tensor<8xf32>)"),
        TOP_K("stablehlo.composite \"chlo.top_k\" %x {decomposition = @slow} : (tensor<8xf32>)"),
    };
    static const char *const smallest[] = {
        MAIN("y = topk(x), k=2, largest=false"),
        TOP_K("mhlo.topk(%x, k = 2, largest = false) : tensor<8xf32>"),
        TOP_K("stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 : i64, largest = "
              "false}} : (tensor<8xf32>)"),
        TOP_K("stablehlo.custom_call @ApproxTopK(%x, %i) {called_computations = [@lt], "
              "mhlo.backend_config = {reduction_dim = 0 : i64}} : (tensor<8xf32>, tensor<8xi32>)"),
    };

    for (int i = 0; i < COUNT_OF(largest); i++)
        expect(largest[i], "4 4|3 6");
    for (int i = 0; i < COUNT_OF(smallest); i++)
        expect(smallest[i], "-5 -1|5 2");

    expect(MAIN("y = (f32[0], s32[0]) topk(x), k=0"), "");
    cr_expect_eq(
        count_op(MAIN("y = f32[2] custom-call(x), custom_call_target=\"TopK\""), OP_CUSTOM_CALL),
        1);
}

Test(regions, a_window_to_either_end_is_cumulative) {
    const char *forward = WINDOW("window={size=8 pad=7_0}, to_apply=add");
    const char *backward = WINDOW("window={size=8 pad=0_7}, to_apply=add");

    expect(forward, "3 3 2 6 6 1 5 7");
    expect(backward, "7 4 4 5 1 1 6 2");
    cr_expect_eq(count_op(forward, OP_CUMULATIVE) + count_op(backward, OP_CUMULATIVE), 2);

    /* Zero is not the identity of a minimum. */
    expect(WINDOW("window={size=8 pad=7_0}, to_apply=minimum"), "0 0 -1 -1 -1 -5 -5 -5");
}

/* The input is {{3, 0, -1, 4}, {-0, -5, 4, 2}}, and the initial values are {1, 2}. */
#define SCAN_TYPES "(tensor<2x4xf32>, tensor<2xf32>)"
#define SCAN(definition)                                                                           \
    "func.func @main(%x: tensor<2x4xf32>) -> " SCAN_TYPES " {\n"                                   \
    "%i = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>\n"                                  \
    "%y:2 = " definition " : " SCAN_TYPES " -> " SCAN_TYPES "\n"                                   \
    "return %y#0, %y#1 : tensor<2x4xf32>, tensor<2xf32> }\n"                                       \
    "func.func private @slow(%x: tensor<2x4xf32>, %i: tensor<2xf32>) -> " SCAN_TYPES " {\n"        \
    "return %x, %i : tensor<2x4xf32>, tensor<2xf32> }"
#define SCAN_BODY(op, returned)                                                                    \
    "{ ^bb0(%a: tensor<2xf32>, %b: tensor<2xf32>):\n"                                              \
    "%r = stablehlo." op " %a, %b : tensor<2xf32>\n"                                               \
    "stablehlo.return " returned " : tensor<2xf32>, tensor<2xf32> }"
#define SUMS SCAN_BODY("add", "%r, %r")
#define COMPOSITE_SCAN(body)                                                                       \
    SCAN("stablehlo.composite \"chlo.scan\" %x, %i (" body ") {composite_attributes = "            \
         "{dimension = 1 : i64, is_reverse = false}, decomposition = @slow}")

Test(regions, every_spelling_of_a_scan) {
    static const char *const sums[] = {
        SCAN("chlo.scan(%x) inits (%i) dimension=1 " SUMS),
        SCAN("\"chlo.scan\"(%x, %i) <{dimension = 1 : i64, is_associative = true, "
             "operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}> "
             "(" SUMS ")"),
        COMPOSITE_SCAN(SUMS),
    };

    for (int i = 0; i < COUNT_OF(sums); i++) {
        expect(sums[i], "4 4 3 7 2 -3 1 3|7 3");
        cr_expect_eq(count_op(sums[i], OP_CUMULATIVE), 1);
    }
    expect(SCAN("chlo.scan(%x) inits (%i) dimension=1 attributes {is_reverse = true, "
                "scan_dim_size = 4 : i64} " SCAN_BODY("minimum", "%r, %r")),
           "-1 -1 -1 1 -5 -5 2 2|-1 -5");

    /* Any other composite runs its decomposition, which here returns its operands. */
    expect(COMPOSITE_SCAN(SCAN_BODY("add", "%b, %r")), "3 0 -1 4 -0 -5 4 2|1 2");
}

#define NAMED_SCAN(initial)                                                                        \
    "func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<f32>) {\n"                       \
    "%i = stablehlo.constant dense<" initial "> : tensor<f32>\n"                                   \
    "%y:2 = chlo.scan(%x) inits (%i) dimension=0 { ^bb0(%a: tensor<f32>, %b: tensor<f32>):\n"      \
    "%r = stablehlo.add %a, %b : tensor<f32>\n"                                                    \
    "stablehlo.return %r, %r : tensor<f32>, tensor<f32>\n"                                         \
    "} : (tensor<?xf32>, tensor<f32>) -> (tensor<?xf32>, tensor<f32>)\n"                           \
    "return %y#0, %y#1 : tensor<?xf32>, tensor<f32> }"

Test(regions, a_scan_of_any_length) {
    expect_at((dotrt_size){"p0_d0", 4}, NAMED_SCAN("0.0"), "3 3 2 6|6");
    expect_at((dotrt_size){"p0_d0", 3}, NAMED_SCAN("10.0"), "13 13 12|12");
    expect_at((dotrt_size){"p0_d0", 0}, NAMED_SCAN("10.0"), "|10");

    /* A scan that starts from the identity needs no broadcast of its initial values. */
    cr_expect_lt(count_op(NAMED_SCAN("0.0"), OP_ADD), count_op(NAMED_SCAN("10.0"), OP_ADD));
}

Test(regions, symbolic_shapes_and_captured_constants) {
    char *text;
    ASSERT_OK(source_load(FIXTURE("regions.mlir"), &text, NULL));

    cr_expect_eq(count_op(text, OP_CUMULATIVE), 1);
    expect_at((dotrt_size){"p0_d0", 4}, text, "3 3 2 6|4 3 0 -1|3 0");
    free(text);
}

struct window_case {
    int length, size, stride, base_dilation, dilation, low, high;
};

/* The first parameter's elements after padding with ones, which are the initial value. */
static double padded_element(const struct window_case *window, int position) {
    position -= window->low;
    bool is_inside = position >= 0 && position % window->base_dilation == 0 &&
                     position / window->base_dilation < window->length;
    return is_inside ? element(0, position / window->base_dilation) : 1;
}

static void judge_window(const struct run *run, const struct results *results) {
    const struct window_case *window = run->expected;
    int padded = (window->length - 1) * window->base_dilation + 1 + window->low + window->high;
    int count = 0;

    for (int start = 0; start + (window->size - 1) * window->dilation < padded;
         start += window->stride, count++) {
        double sum = 1, last = 1;
        for (int i = 0; i < window->size; i++) {
            double next = padded_element(window, start + i * window->dilation);
            sum += next;
            last = next != 1 ? next : last;
        }
        cr_expect_eq(results->elements[0][count], sum, "sum %d of %s", count, run->text);
        cr_expect_eq(results->elements[1][count], last, "last %d of %s", count, run->text);
    }
    cr_expect_eq(results->sizes[0], count, "%s", run->text);
}

/* The second reducer keeps the last element that is not 1, so it does not commute. */
Test(regions, windows_match_a_plain_loop) {
    static const struct window_case windows[] = {
        {9, 3, 2, 1, 1, 1, 1},    {9, 2, 1, 2, 3, -1, 2},    {3, 5, 1, 1, 1, 0, 0},
        {60, 37, 1, 1, 1, 0, 3},  {200, 64, 64, 1, 1, 0, 0}, {90, 45, 6, 2, 3, 4, -2},
        {20, 40, 1, 1, 1, 39, 0}, {30, 33, 2, 1, 1, 0, 0},
    };

    for (int i = 0; i < 2 * COUNT_OF(windows); i++) {
        const struct window_case *window = &windows[i / 2];
        dotrt_size size = {i % 2 ? "n" : NULL, window->length};
        char text[1024];

        snprintf(
            text, sizeof text,
            PAIRS("s = add(a, c) one = f32[] constant(1) e = compare(d, one), direction=EQ\n"
                  "l = select(e, b, d) r = tuple(s, l)") "main { x = f32[%s%d] parameter(0) one = "
                                                         "f32[] constant(1)\n"
                                                         "y = reduce-window(x, x, one, one), "
                                                         "to_apply=f,\n"
                                                         "window={size=%d stride=%d lhs_dilate=%d "
                                                         "rhs_dilate=%d pad=%d_%d} }",
            size.name ? "n<=" : "", size.name ? 256 : window->length, window->size, window->stride,
            window->base_dilation, window->dilation, window->low, window->high);
        run_everywhere(&(struct run){text, size, element, judge_window, window});
    }
}

Test(regions, a_long_window_takes_few_steps) {
    cr_expect_lt(count_op("x = f32[2000000] parameter(0) z = f32[] constant(0)\n"
                          "y = reduce-window(x, z), window={size=1048575}, to_apply=add",
                          OP_ADD),
                 40);
}

Test(regions, mistakes_are_named) {
    static const struct refusal refusals[] = {
        {PAIR("r = divide(a, b)") SCATTER("f"), DOTRT_UNSUPPORTED, "needs unique_indices"},
        {PAIR("r = compare(a, b), direction=LT") SCATTER("f"), DOTRT_INVALID, "must be f32[]"},
        {PAIR("r = negate(b)") MAIN("y = scatter(x, x), to_apply=f"), DOTRT_INVALID,
         "the indices, and then the updates"},
        {SCATTER("sum"), DOTRT_INVALID, "no computation 'sum'"},
        {PAIR("r = add(a, b)") SORT, DOTRT_INVALID, "must give a pred[]"},
        {PAIR("r = compare(a, b), direction=NE") SORT, DOTRT_UNSUPPORTED, "lexicographic"},
        {PAIR("p = abs(a) r = compare(p, b), direction=LT") SORT, DOTRT_UNSUPPORTED,
         "lexicographic"},
        {BY_BOTH("e = compare(c, d), direction=EQ\n t = and(q, e) r = or(p, t)"), DOTRT_UNSUPPORTED,
         "lexicographic"},
        {PAIRS("r = compare(a, b), direction=LT") SORT, DOTRT_INVALID, "takes 4 operands"},
        {PAIR("r = compare(a, b), direction=LT, order=WEAK") SORT, DOTRT_INVALID,
         "TOTAL or PARTIAL"},
        {MAIN("y = topk(x)"), DOTRT_INVALID, "needs the attribute k"},
        {MAIN("y = topk(x), k=9"), DOTRT_INVALID, "k is 9"},
        {PAIR("r = divide(a, b)") MAIN("y = cumulative(x), dimensions={0}, to_apply=f"),
         DOTRT_UNSUPPORTED, "a cumulative's reducer"},
        {SCAN("chlo.scan(%x) inits (%i) dimension=1 " SCAN_BODY("subtract", "%r, %r")),
         DOTRT_UNSUPPORTED, "write any other scan as a while loop"},
        {SCAN("chlo.scan(%x) inits (%i) dimension=1 " SCAN_BODY("add", "%r, %b")),
         DOTRT_UNSUPPORTED, "as both its output and its carry"},
        {SCAN("chlo.scan(%x, %x) inits (%i) dimension=1 " SUMS), DOTRT_UNSUPPORTED, "one input"},
        {SCAN("chlo.scan(%x) inits (%i) dimension=0 " SUMS), DOTRT_INVALID,
         "without its dimension 0"},
        {SCAN("chlo.scan(%x) inits (%i) dimension=2 " SUMS), DOTRT_INVALID, "dimension"},
        {SCAN("\"chlo.scan\"(%x, %i) (" SUMS ")"), DOTRT_INVALID, "needs one dimension"},
        {WINDOW("window={size=2}"), DOTRT_INVALID, "a window and a reducer"},
        {WINDOW("window={size=2x2}, to_apply=add"), DOTRT_INVALID, "the window has 2 entries"},
        {WINDOW("window={size=2 stride=0}, to_apply=add"), DOTRT_INVALID, "must be from 1"},
        {WINDOW("window={width=2}, to_apply=add"), DOTRT_INVALID, "size, stride, pad"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
