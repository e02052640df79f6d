/* dotrt test. */
#include "base/numbers.h"
#include "tests/command/shell.h"

COMMAND_SUITE(suite);

#define CHECKS "\"$fixtures/checks.mlir\""

Test(suite, counts_what_ran) {
    expect_out("dotrt test " CHECKS, 0,
               "1 file: 1 passed, 0 failed, 0 could not run\nran 3 cases, 4 checks and ");
    expect_out("dotrt test - <" CHECKS, 0, "\n0 checks passed only within");
}

Test(suite, feeds_constants_as_parameters) {
    struct outcome outcome = shell("dotrt test " CHECKS " --solver loops --dump-after solvers");
    cr_expect_eq(outcome.status, 0);
    expect_words(outcome.err, "by loops");
    expect_words(outcome.err, "%inputs.a (parameter 0)");
}

Test(suite, opens_the_device_once) {
    expect_out("dotrt test " CHECKS " " CHECKS " 2>&1 | grep -c '^device: '", 0, "1\n");
}

Test(suite, a_changed_value_fails) {
    expect_err("sed s/43.0/43.5/ " CHECKS " >changed.mlir; dotrt test changed.mlir", 1,
               "changed.mlir:7: check.expect_close fails at [1,0]: it is 43, but 43.5 is expected, "
               "within 3 ULP");
    expect_err("sed s/123/124/ " CHECKS " >changed.mlir; dotrt test changed.mlir", 1,
               "changed.mlir:24: check.expect_eq_const fails at []: it is 123, but 124 is "
               "expected, exactly");
    expect_err("sed s/multiply/subtract/ " CHECKS " >changed.mlir; dotrt test changed.mlir", 1,
               "changed.mlir:32: check.expect_eq fails at [0]: it is 4, but 0 is expected");
}

Test(suite, a_bad_file_does_not_stop_the_others) {
    save_text("idle.mlir", "func.func @idle() {\n  func.return\n}\n");
    struct outcome outcome = shell("sed s/123/124/ " CHECKS " >changed.mlir;"
                                   "dotrt test idle.mlir absent.mlir changed.mlir " CHECKS);

    cr_expect_eq(outcome.status, 2);
    expect_words(outcome.err, "idle.mlir:1: 'idle' has no checks");
    expect_words(outcome.err, "absent.mlir: cannot open the file");
    expect_words(outcome.out, "4 files: 1 passed, 1 failed, 2 could not run");
}

Test(suite, refuses_a_file_that_is_not_a_test) {
    expect_err("dotrt test /dev/null", 2, "has no checks");
    expect_err("dotrt test \"$fixtures/product.hlo\"", 2, "product.hlo:1: this is not StableHLO");
    expect_err("sed s/func.func/'& private'/ " CHECKS " | tail -n 15 | dotrt test -", 2,
               "no public function");
    expect_err("sed 's/@integers()/@integers(%p: tensor<f32>)/' " CHECKS " | dotrt test -", 2,
               "<stdin>:20: 'integers' takes arguments");
    expect_err("sed s/expect_close/expect_clos/ " CHECKS " | dotrt test -", 2,
               "did you mean 'check.expect_close'?");
    expect_err("sed 's/123> : tensor<i32/123> : tensor<i64/' " CHECKS " | dotrt test -", 2,
               "<stdin>:24: check.expect_eq_const: it compares s32[] with s64[]");
    expect_err("sed 's/%sum, %square/%sum/' " CHECKS " | dotrt test -", 2,
               "compares 2 values, but has 1");
    expect_err("dotrt run " CHECKS, 2, "'dotrt test' runs such files");
}

/* The verdict of one check on two constants, %a and %b. */
static int status_of(const char *check, const char *type, const char *a, const char *b) {
    return shell("dotrt test - <<END\n"
                 "func.func @one() {\n"
                 "  %%a = stablehlo.constant dense<%s> : tensor<%s>\n"
                 "  %%b = stablehlo.constant dense<%s> : tensor<%s>\n"
                 "  %s : tensor<%s>\n"
                 "  func.return\n"
                 "}\nEND",
                 a, type, b, type, check, type)
        .status;
}

#define CALL(name) "stablehlo.custom_call @check." name "(%a, %b)"
#define OPERATION(name) "check." name " %a, %b"

Test(suite, each_check_has_its_own_limit) {
    static const struct {
        const char *check, *type, *actual, *near, *far;
    } limits[] = {
        {CALL("expect_eq"), "f32", "0.0", "-0.0", "0x00000001"},
        {CALL("expect_almost_eq"), "f32", "1.0", "1.0009", "1.0011"},
        {CALL("expect_almost_eq"), "i64", "9007199254740993", "9007199254740993",
         "9007199254740992"},
        {CALL("expect_close"), "f32", "1.0", "0x3F800003", "0x3F800004"},
        {CALL("expect_close"), "bf16", "0x0001", "0x8002", "0x8003"},
        {CALL("expect_close"), "f16", "0x7C00", "0x7C00", "0x7BFF"},
        {CALL("eq"), "f64", "1.0", "1.00009", "1.00011"},
        {OPERATION("expect_eq"), "f32", "0x7FC00000", "0xFFC00001", "1.0"},
        {OPERATION("expect_almost_eq"), "f32", "1.0", "1.00009", "1.00011"},
        {OPERATION("expect_almost_eq") ", tolerance = 0.5", "f32", "1.0", "1.5", "1.51"},
        {OPERATION("expect_almost_eq"), "complex<f32>", "(1.0, 2.0)", "(1.00009, 2.00009)",
         "(1.0, 2.00011)"},
        {OPERATION("expect_close"), "f32", "1.0", "0x3F7FFFFF", "0x3F7FFFFE"},
        {OPERATION("expect_close") ", max_ulp_difference = 5", "f32", "1.0", "0x3F800005",
         "0x3F800006"},
        {OPERATION("expect_close") ", min_ulp_difference = 1", "f32", "1.0", "0x3F800001", "1.0"},
    };

    for (int i = 0; i < COUNT_OF(limits); i++) {
        const char *check = limits[i].check, *type = limits[i].type, *actual = limits[i].actual;
        cr_expect_eq(status_of(check, type, actual, limits[i].near), 0, "row %d is too strict", i);
        cr_expect_eq(status_of(check, type, actual, limits[i].far), 1, "row %d is too lenient", i);
    }
}

/* The exact sum is 1. In f32, one order of summation loses it, and gives 0. */
static struct outcome cancel_to(const char *expected) {
    return shell(
        "dotrt test - <<END\n"
        "func.func @cancels() {\n"
        "  %%a = stablehlo.constant dense<[16777216.0, 1.0, -16777216.0]> : tensor<3xf32>\n"
        "  %%b = stablehlo.constant dense<1.0> : tensor<3xf32>\n"
        "  %%c = stablehlo.dot %%a, %%b : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>\n"
        "  check.expect_almost_eq_const %%c, dense<%s> : tensor<f32>\n"
        "  func.return\n"
        "}\nEND",
        expected);
}

Test(suite, a_dot_may_pass_by_its_own_bound) {
    struct outcome near = cancel_to("2.0"), far = cancel_to("100.0");

    cr_expect_eq(near.status, 0);
    expect_words(near.out, "\n1 check passed only within");
    cr_expect_eq(far.status, 1);
    expect_words(far.err, "100 is expected, within 0.0001; the reference is 1, within");
}
