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
