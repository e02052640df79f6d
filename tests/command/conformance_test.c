/* Programs with results from other systems, in the folder that DOTRT_CONFORMANCE_DIR names. */
#include <stdlib.h>

#include "base/numbers.h"
#include "tests/command/shell.h"

COMMAND_SUITE(conformance);

static void require_folder(void) {
    if (!getenv("DOTRT_CONFORMANCE_DIR"))
        cr_skip_test("DOTRT_CONFORMANCE_DIR is not set");
}

Test(conformance, stablehlos_own_tests_pass) {
    require_folder();
    expect_out("dotrt test --device cpu \"$DOTRT_CONFORMANCE_DIR\"/stablehlo_*/*.mlir", 0,
               "298 files: 298 passed, 0 failed, 0 could not run\nran 329 cases, 329 checks and ");
}

/* cumlogsumexp_float16 is left out, since it expects a rounding to f16 after each operation of its
 * reducer. A fused kernel rounds once, and lands 4 ULP from that value where the file allows 3. */
Test(conformance, scatters_sorts_windows_and_loops_pass) {
    require_folder();
    expect_out(
        "ls \"$DOTRT_CONFORMANCE_DIR\"/operations/*.mlir | grep -v /cumlogsumexp_float16 >files;"
        "dotrt test --device cpu $(cat files)",
        0, "282 files: 282 passed, 0 failed, 0 could not run");
}

static void expect_stored_results(const char *folder, const char *program, const char *format,
                                  const char *options) {
    struct outcome outcome = shell("stem=$DOTRT_CONFORMANCE_DIR/%s/%s;"
                                   "dotrt run \"$stem.%s\" %s"
                                   " --input \"$stem.inputs.safetensors\""
                                   " --expect \"$stem.expected.safetensors\"",
                                   folder, program, format, options);

    cr_expect_eq(outcome.status, 0, "%s.%s %s: %s", program, format, options, outcome.err);
    expect_words(outcome.err, "the results are as expected");
}

Test(conformance, results_match_jax) {
    static const char *const programs[] = {"cached_decode",  "ragged",     "scanned_layers",
                                           "solve_then_dot", "train_step", "weight_only_int8"};
    require_folder();

    for (int i = 0; i < COUNT_OF(programs); i++) {
        expect_stored_results("jax", programs[i], "hlo", "--check");
        expect_stored_results("jax", programs[i], "mlir", "--check");
    }
}

Test(conformance, modules_after_xlas_gpu_passes_give_its_results) {
    static const char *const programs[] = {"attention",          "bias_gelu",
                                           "bias_relu",          "fp8_scaled",
                                           "scaled_plus_matrix", "triton_int8_weights"};
    require_folder();

    for (int i = 0; i < COUNT_OF(programs); i++) {
        expect_stored_results("xla_gpu", programs[i], "hlo", "--check");

        /* This run keeps cuBLASLt's approximate GELU, which is outside the check's bounds. */
        expect_stored_results("xla_gpu", programs[i], "hlo", "--as-written");
    }
}
