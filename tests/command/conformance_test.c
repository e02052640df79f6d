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

Test(conformance, results_match_jax) {
    static const char *const programs[] = {"ragged", "solve_then_dot", "train_step"};
    static const char *const formats[] = {"hlo", "mlir"};
    require_folder();

    for (int i = 0; i < COUNT_OF(programs); i++) {
        for (int j = 0; j < COUNT_OF(formats); j++) {
            struct outcome outcome = shell("stem=$DOTRT_CONFORMANCE_DIR/jax/%s;"
                                           "dotrt run \"$stem.%s\" --check"
                                           " --input \"$stem.inputs.safetensors\""
                                           " --expect \"$stem.expected.safetensors\"",
                                           programs[i], formats[j]);

            cr_expect_eq(outcome.status, 0, "%s.%s: %s", programs[i], formats[j], outcome.err);
            expect_words(outcome.err, "the results are as expected");
        }
    }
}

Test(conformance, modules_after_xlas_gpu_passes_give_its_results) {
    static const char *const programs[] = {"attention",          "bias_gelu",
                                           "bias_relu",          "fp8_scaled",
                                           "scaled_plus_matrix", "triton_int8_weights"};
    static const char *const options[] = {"", "--as-written"};
    require_folder();

    for (int i = 0; i < COUNT_OF(programs); i++) {
        for (int j = 0; j < COUNT_OF(options); j++) {
            struct outcome outcome = shell("stem=$DOTRT_CONFORMANCE_DIR/xla_gpu/%s;"
                                           "dotrt run \"$stem.hlo\" %s --check"
                                           " --input \"$stem.inputs.safetensors\""
                                           " --expect \"$stem.expected.safetensors\"",
                                           programs[i], options[j]);

            cr_expect_eq(outcome.status, 0, "%s %s: %s", programs[i], options[j], outcome.err);
            expect_words(outcome.err, "the results are as expected");
        }
    }
}
