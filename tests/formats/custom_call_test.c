/* The calls of LAPACK that JAX prints for a triangular solve on the CPU. */
#include "tests/formats/support.h"

#define HLO_SOLVE(attributes)                                                                      \
    "a = c64[4,4] parameter(0)\nb = c64[4,3] parameter(1)\n"                                       \
    "x = c64[4,3]{0,1} custom-call(a, b), custom_call_target=\"lapack_ctrsm_ffi\"" attributes

Test(custom_call, trsm_in_hlo) {
    dotrt_program *program = parse(HLO_SOLVE(
        ", output_to_operand_aliasing={{}: (1, {})}, api_version=API_VERSION_TYPED_FFI, "
        "backend_config={diag = 78 : ui8, side = 76 : ui8, trans_x = 67 : ui8, uplo = 85 : ui8}"));
    const struct instruction *solve = named(program, "x");

    cr_expect_eq(solve->op, OP_TRIANGULAR_SOLVE);
    cr_expect_eq(solve->attributes.transpose_a, SOLVE_ADJOINT);
    cr_expect(solve->attributes.left_side);
    cr_expect(!solve->attributes.lower && !solve->attributes.unit_diagonal);
    dotrt_program_release(program);
}

Test(custom_call, trsm_in_stablehlo) {
    dotrt_program *program =
        parse("func.func @main(%a: tensor<4x4xf32>, %b: tensor<3x4xf32>) -> tensor<3x4xf32> {\n"
              "%x = stablehlo.custom_call @lapack_strsm_ffi(%a, %b) {backend_config = \"\", "
              "mhlo.backend_config = {diag = 85 : ui8, side = 82 : ui8, trans_x = 84 : ui8, "
              "uplo = 76 : ui8}} : (tensor<4x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>\n"
              "return %x : tensor<3x4xf32>\n}");
    const struct instruction *solve = named(program, "x");

    cr_expect_eq(solve->op, OP_TRIANGULAR_SOLVE);
    cr_expect_eq(solve->attributes.transpose_a, SOLVE_TRANSPOSE);
    cr_expect(!solve->attributes.left_side);
    cr_expect(solve->attributes.lower && solve->attributes.unit_diagonal);
    dotrt_program_release(program);
}

Test(custom_call, trsm_needs_all_of_its_letters) {
    static const struct refusal refusals[] = {
        {HLO_SOLVE(""), DOTRT_INVALID, "no backend_config"},
        {HLO_SOLVE(", backend_config={diag = 78 : ui8}"), DOTRT_INVALID, "expected side"},
        {HLO_SOLVE(", backend_config={diag = 0 : ui8}"), DOTRT_INVALID, "the letters NU"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

static void expect_callers_call(dotrt_program *program, const char *config) {
    const struct instruction *call = named(program, "c");

    cr_expect_eq(call->op, OP_CUSTOM_CALL);
    cr_expect_str_eq(call->attributes.target, "mine");
    cr_expect_str_eq(call->attributes.config, config);
    expect_list(call->attributes.operand_aliases, "-1,0");
    expect_port(program, DOTRT_RESULTS, 0, "c.0", "s32[2]", -1);
    expect_port(program, DOTRT_RESULTS, 1, "c.1", "f32[4]", -1);
    dotrt_program_release(program);
}

Test(custom_call, a_callers_custom_call_reads_in_every_format) {
    dotrt_program *hlo = parse("x = f32[4] parameter(0)\n"
                               "c = (s32[2], f32[4]) custom-call(x), backend_config=\"a\\\"b\", "
                               "custom_call_target=\"mine\", api_version=API_VERSION_TYPED_FFI, "
                               "output_to_operand_aliasing={{1}: (0, {})}");

    expect_callers_call(print_and_parse(hlo, DOTRT_FORMAT_JSON), "a\"b");
    expect_callers_call(print_and_parse(hlo, DOTRT_FORMAT_HLO), "a\"b");
    expect_callers_call(hlo, "a\"b");

    expect_callers_call(
        parse("func.func @main(%x: tensor<4xf32>) -> (tensor<2xi32>, tensor<4xf32>) {\n"
              "%c:2 = stablehlo.custom_call @mine(%x) {backend_config = {eps = 1.0 : f32}, "
              "called_computations = [], has_side_effect = false, output_operand_aliases = "
              "[#stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 0, "
              "operand_tuple_indices = []>]} : (tensor<4xf32>) -> (tensor<2xi32>, tensor<4xf32>)\n"
              "return %c#0, %c#1 : tensor<2xi32>, tensor<4xf32> }"),
        "{eps = 1.0 : f32}");
}

#define MINE(shape, attributes)                                                                    \
    "x = f32[4] parameter(0)\n c = " shape " custom-call(x), "                                     \
    "custom_call_target=\"mine\"" attributes

Test(custom_call, unsupported_attributes_are_refused) {
    static const struct refusal refusals[] = {
        {MINE("f32[4]", ", custom_call_has_side_effect=true"), DOTRT_UNSUPPORTED, "side effects"},
        {MINE("f32[4]", ", called_computations={f}"), DOTRT_UNSUPPORTED, "calls a computation"},
        {MINE("()", ""), DOTRT_UNSUPPORTED, "'mine' has 0 results"},
        {MINE("((f32[4]))", ""), DOTRT_UNSUPPORTED, "result 0 is a tuple"},
        {MINE("s4[4]", ""), DOTRT_UNSUPPORTED, "no 4-bit arrays"},
        {MINE("f32[<=4]", ""), DOTRT_UNSUPPORTED, "name it"},
        {MINE("", ""), DOTRT_INVALID, "needs a shape"},
        {MINE("f32[5]", ", output_to_operand_aliasing={{}: (0, {})}"), DOTRT_INVALID,
         "result 0 is f32[5], but aliases an operand that is f32[4]"},
        {MINE("f32[4]", ", output_to_operand_aliasing={{}: (1, {})}"), DOTRT_INVALID,
         "aliases operand 1, but there are 1"},
        {MINE("(f32[4], f32[4])", ", output_to_operand_aliasing={{0}: (0, {}), {1}: (0, {})}"),
         DOTRT_INVALID, "two results alias operand 0"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
