#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/formats/mlir/reader.h"
#include "ir/formats/source.h"
#include "tests/formats/support.h"
#include "tests/support/guard.h"

/* The operations start on line 2. */
#define MAIN(operations)                                                                           \
    "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n" operations                           \
    "\nreturn %y : tensor<2xf32>\n}"

Test(mlir, the_pretty_form) {
    dotrt_program *program = load(FIXTURE("features_pretty.mlir"));
    cr_expect_str_eq(dotrt_program_name(program), "features");

    expect_port(program, DOTRT_PARAMETERS, 0, "a", "f32[2,4,3]{1,2,0}", -1);
    expect_port(program, DOTRT_PARAMETERS, 1, "b", "f32[2,3,5]", -1);
    expect_port(program, DOTRT_RESULTS, 0, "less", "pred[4,3]{0,1}", -1);
    expect_port(program, DOTRT_RESULTS, 1, "<lambda>.0", "f32[2,4]", 2);

    expect_instruction(program, "cut", OP_SLICE, "silu.3", "f32[2,4]");
    expect_instruction(program, "<lambda>.0", OP_ERF, "coarse", "f32[2,4]");
    expect_instruction(program, "chosen", OP_SELECT, "less,padded,rows", "f32[4,3]");

    const struct attributes *dot = &named(program, "product")->attributes;
    expect_list(dot->lhs_contracting_dims, "2");
    expect_list(dot->rhs_contracting_dims, "1");
    cr_expect(dot->precision == PRECISION_HIGH && dot->algorithm == ALGORITHM_BF16_X3);

    expect_list(named(program, "plain")->attributes.lhs_contracting_dims, "1");
    expect_list(named(program, "rows")->attributes.dimensions, "1");
    expect_list(named(program, "cut")->attributes.slice, "0,4,2,1,5,1");
    expect_list(named(program, "padded")->attributes.padding, "1,0,1,0,-1,0");
    cr_expect_eq(named(program, "top")->attributes.reducer, REDUCER_MAXIMUM);
    cr_expect_eq(named(program, "total")->attributes.reducer, REDUCER_MULTIPLY);
    cr_expect_eq(named(program, "less")->attributes.direction, DIRECTION_LT);
    cr_expect_eq(named(program, "less")->attributes.comparison, COMPARISON_TOTAL_ORDER);
    cr_expect_eq(named(program, "coarse")->attributes.exponent_bits, 5);
    dotrt_program_release(program);
}

Test(mlir, the_generic_form_says_the_same) {
    dotrt_program *pretty = load(FIXTURE("features_pretty.mlir"));
    dotrt_program *generic = load(FIXTURE("features_generic.mlir"));

    expect_same_program(generic, pretty);
    dotrt_program_release(pretty);
    dotrt_program_release(generic);
}

Test(mlir, algorithms) {
    static const struct {
        const char *lhs, *rhs, *accumulator, *products, *imprecise;
        int algorithm;
    } cases[] = {
        {"f8E4M3FN", "f8E5M2", "f32", "1", "false", ALGORITHM_F8_F32},
        {"f8E4M3FN", "f8E4M3FN", "f32", "1", "true", ALGORITHM_F8_F32_FAST},
        {"f16", "f16", "f16", "1", "false", ALGORITHM_F16_F16},
        {"bf16", "bf16", "f32", "9", "false", ALGORITHM_BF16_X9},
        {"tf32", "tf32", "f32", "3", "false", ALGORITHM_TF32_X3},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[1024];
        snprintf(text, sizeof text,
                 "func.func @only(%%x: tensor<2xf32>) -> tensor<f32> {\n"
                 "%%y = stablehlo.dot_general %%x, %%x, contracting_dims = [0] x [0], algorithm = <"
                 "lhs_precision_type = %s, rhs_precision_type = %s, accumulation_type = %s, "
                 "num_primitive_operations = %s, allow_imprecise_accumulation = %s> : "
                 "(tensor<2xf32>, tensor<2xf32>) -> tensor<f32>\n return %%y : tensor<f32> }",
                 cases[i].lhs, cases[i].rhs, cases[i].accumulator, cases[i].products,
                 cases[i].imprecise);

        dotrt_program *program = parse(text);
        cr_expect_eq(named(program, "y")->attributes.algorithm, cases[i].algorithm);
        dotrt_program_release(program);
    }
}

Test(mlir, checks_stay_in_the_syntax_form) {
    GUARD_TEST();
    struct arena arena = {0};
    struct module module;
    struct scanner scanner = {
        &arena, "test",
        "func.func @first(%x: tensor<2xf32>) {\n"
        "  check.expect_almost_eq_const %x, dense<[1.0, 2.0]> : tensor<2xf32> {tolerance = 0.25 : "
        "f64}\n"
        "  check.expect_close %x, %x, max_ulp_difference = 3 : tensor<2xf32>, tensor<2xf32>\n"
        "  stablehlo.custom_call @check.expect_eq(%x, %x) : (tensor<2xf32>, tensor<2xf32>) -> ()\n"
        "  func.return\n}\n"
        "func.func @second() { func.return }",
        .line = 1};

    ASSERT_OK(mlir_read(&scanner, &module));
    ASSERT_OK(failure_error(&module.functions.items[0]->failure));
    cr_expect_null(module.entry);

    struct statement **statements = module.functions.items[0]->statements.items;
    cr_expect_eq(statements[1]->check->tolerance, 0.25);
    cr_expect_eq(statements[1]->check->literal_shape->dims[0], 2);
    cr_expect_arr_eq(statements[1]->attributes.literal, ((float[]){1, 2}), 2 * sizeof(float));
    cr_expect_eq(statements[2]->check->max_ulp_difference, 3);
    cr_expect_lt(statements[2]->check->tolerance, 0);
    cr_expect_str_eq(statements[3]->check->name, "check.expect_eq");
    cr_expect(statements[3]->check->is_custom_call && !statements[2]->check->is_custom_call);
    arena_release(&arena);
}

static int count_checks(const struct module *module) {
    int count = 0;
    for (int f = 0; f < module->functions.count; f++) {
        const struct function *function = module->functions.items[f];
        ASSERT_OK(failure_error(&function->failure));
        for (int i = 0; i < function->statements.count; i++)
            count += function->statements.items[i]->kind == STATEMENT_CHECK;
    }
    return count;
}

Test(mlir, conformance_files_parse) {
    const char *directory = getenv("DOTRT_CONFORMANCE_DIR");
    if (!directory)
        cr_skip_test("set DOTRT_CONFORMANCE_DIR to the folder that holds stablehlo_*/");

    GUARD_TEST();
    struct arena arena = {0};
    glob_t paths;
    cr_assert_eq(glob(arena_printf(&arena, "%s/stablehlo_*/*.mlir", directory), 0, NULL, &paths), 0,
                 "%s holds no stablehlo_*/*.mlir", directory);

    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char *text;
        ASSERT_OK(source_load(paths.gl_pathv[i], &text, NULL));

        struct source_parts parts = {text, .line = 1};
        struct scanner scanner = {&arena, paths.gl_pathv[i]};
        while (source_next_part(&parts, &scanner)) {
            struct module module;
            ASSERT_OK(mlir_read(&scanner, &module));
            cr_expect_gt(count_checks(&module), 0, "%s has no check", paths.gl_pathv[i]);
        }
        free(text);
    }

    globfree(&paths);
    arena_release(&arena);
}

Test(mlir, refusals) {
    static const struct refusal refusals[] = {
        {MAIN("%y = stablehlo.negat %x : tensor<2xf32>"), DOTRT_INVALID,
         "test:2: instruction 'y': there is no operation 'stablehlo.negat'; did you mean "
         "'stablehlo.negate'?"},
        {MAIN("%y = \"stablehlo.map\"(%x) ({})"), DOTRT_UNSUPPORTED, "'stablehlo.map' is outside"},
        {MAIN("%y = stablehlo.custom_call @lapack(%x) {has_side_effect = true} : "
              "(tensor<2xf32>) -> tensor<2xf32>"),
         DOTRT_UNSUPPORTED, "the custom call 'lapack'"},
        {MAIN("%y = stablehlo.custom_call @check.eq(%x) : (tensor<2xf32>) -> tensor<2xf32>"),
         DOTRT_UNSUPPORTED, "'check.eq' is an assertion"},
        {MAIN("%y = stablehlo.reverse %x, dimms = [0] : tensor<2xf32>"), DOTRT_INVALID, "'dims'?"},
        {MAIN("%y = stablehlo.abs %x : tensor<3xf32>"), DOTRT_INVALID,
         "test:2: instruction 'y': the shape is given as f32[3]"},
        {MAIN("%y = stablehlo.iota dim = 0 : tensor<3xf32>"), DOTRT_INVALID,
         "test:3: return: f32[2] is declared where the value is f32[3]"},
        {MAIN("%y:2 = stablehlo.abs %x : tensor<2xf32>"), DOTRT_INVALID, "names 2 results"},
        {MAIN("%y = stablehlo.abs %x : tensor<*xf32>"), DOTRT_UNSUPPORTED, "dynamic"},
        {MAIN("%y = stablehlo.abs %x : tensor<2x!quant.uniform<i8:f32, 0.1>>"), DOTRT_UNSUPPORTED,
         "quantized"},
        {MAIN("%y = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>"),
         DOTRT_UNSUPPORTED, "elided"},
        {MAIN("%y = stablehlo.constant dense<<<1 : tensor<2xf32>"), DOTRT_INVALID, "never closed"},
        {MAIN("%y = \"stablehlo.constant\"() {value = dense<1> : tensor<2xi8>} : () -> "
              "tensor<2xf32>"),
         DOTRT_INVALID, "the literal is s8[2]"},
        {MAIN("%y = stablehlo.reduce(%x init: %x) applies stablehlo.divide"), DOTRT_UNSUPPORTED,
         "stablehlo.divide is not a reducer"},
        {MAIN("%y = call @f() : () -> tensor<2xf32>") "\nfunc.func private @f() -> tensor<2xf32>",
         DOTRT_INVALID, "test:5: the function has no body"},
        {"func.func @main(%x: tensor<f32> {tf.aliasing_output = 1}) -> tensor<f32> {\n"
         "return %x : tensor<f32> }",
         DOTRT_INVALID, "tf.aliasing_output is 1"},
        {"module {\nfunc.func @main() {\n", DOTRT_INVALID, "but the text ends"},
        {"module { func.func @a() { return } func.func @b() { return } }", DOTRT_INVALID,
         "no function @main"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
