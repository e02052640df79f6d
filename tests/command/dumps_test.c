/* XLA's dumps: their custom calls of cuBLAS, and running one part of a module. */
#include <stdio.h>
#include <string.h>

#include "tests/command/shell.h"

#define DUMP "\"$fixtures/dump.hlo\" "

#define NUMBERS                                                                                    \
    "\"dot_dimension_numbers\":{\"lhs_contracting_dimensions\":[\"1\"],"                           \
    "\"rhs_contracting_dimensions\":[\"0\"]}"

COMMAND_SUITE(dumps);

struct call {
    const char *target, *results, *operands, *config;
};

/* The product of a and b is {{19, 22}, {43, 50}}, and so is the product of their fp8 forms. */
static void save_call(struct call call) {
    char text[4096];
    snprintf(text, sizeof text,
             "a = f32[2,2] constant({{1, 2}, {3, 4}})\nb = f32[2,2] constant({{5, 6}, {7, 8}})\n"
             "a8 = f8e4m3fn[2,2] convert(a)\nb8 = f8e4m3fn[2,2] convert(b)\n"
             "c = f32[2,2] constant({{1, -1}, {10, 0}})\nbias = f32[2] constant({-20, -30})\n"
             "half = f32[] constant(0.5)\nfour = f32[] constant(4)\neight = f32[] constant(8)\n"
             "ROOT call = %s custom-call(%s), custom_call_target=\"__cublas$%s\", "
             "backend_config=%s\n",
             call.results, call.operands, call.target, call.config);
    save_text("call.hlo", text);
}

static void expect_values(struct call call, const char *values) {
    save_call(call);
    expect_out("dotrt run call.hlo --check", 0, values);
    expect_out("dotrt run call.hlo --check --as-written", 0, values);
    expect_out("dotrt convert call.hlo --to json | dotrt run -", 0, values);
}

static void expect_refusal(struct call call, const char *words) {
    save_call(call);
    expect_err("dotrt run call.hlo", 2, words);
}

Test(dumps, a_call_has_alpha_and_beta) {
    expect_values((struct call){"lt$matmul", "(f32[2,2], s8[4])", "a, b, c",
                                "{\"gemm_backend_config\":{\"alpha_real\":2,\"beta\":3," NUMBERS
                                "}}"},
                  "{41, 41, 116, 100}");
}

Test(dumps, an_older_configuration_is_a_string_without_a_wrapper) {
    expect_values((struct call){"gemm", "f32[2,2]", "a, b",
                                "\"{\\\"alpha_real\\\":1,\\\"selected_algorithm\\\":\\\"99\\\","
                                "\\\"dot_dimension_numbers\\\":{\\\"lhs_contracting_dimensions\\\":"
                                "[\\\"0\\\"],\\\"rhs_contracting_dimensions\\\":[\\\"0\\\"]}}\""},
                  "{26, 30, 38, 44}");
    expect_err("dotrt explain call.hlo --as-written --device cuda", 0, "names no algorithm");
}

Test(dumps, a_bias_runs_along_the_innermost_dimension_in_memory) {
    static const char config[] = "{\"alpha_real\":1,\"epilogue\":\"BIAS_RELU\"," NUMBERS "}";

    expect_values((struct call){"lt$matmul", "f32[2,2]{1,0}", "a, b, bias", config},
                  "{0, 0, 23, 20}");
    expect_values((struct call){"lt$matmul", "f32[2,2]{0,1}", "a, b, bias", config},
                  "{0, 2, 13, 20}");
}

/* In f32, GELU leaves 20 and more as they are, and makes 0 of -8. */
Test(dumps, the_auxiliary_result_is_the_activations_input) {
    struct call call = {"lt$matmul", "(f32[2,2], f32[2,2], s8[4])", "a, b, bias",
                        "{\"alpha_real\":1,\"epilogue\":\"BIAS_GELU_AUX\"," NUMBERS "}"};

    expect_values(call, "{-1, -8, 23, 20}");
    expect_values(call, "{-0.1588");
}

Test(dumps, an_fp8_call_has_scales_in_either_order) {
    static const char config[] = "{\"alpha_real\":1,\"epilogue\":\"BIAS\"," NUMBERS "}";

    expect_values((struct call){"lt$matmul$f8", "f32[2,2]", "a8, b8, half, four, bias", config},
                  "{18, 14, 66, 70}");
    expect_values(
        (struct call){"lt$matmul$f8", "f32[2,2]", "a8, b8, half, four, eight, eight, bias", config},
        "{18, 14, 66, 70}");
}

/* The scaled sums are 304, 352, 688 and 800. The first is a tie, and the type ends at 448. */
Test(dumps, an_fp8_result_saturates_and_its_amax_comes_before_its_scale) {
    struct call call = {"lt$matmul$f8", "(f8e4m3fn[2,2], f32[], s8[4])",
                        "a8, b8, half, four, eight",
                        "{\"alpha_real\":1,\"damax_output\":true," NUMBERS "}"};

    expect_values(call, "{320, 352, 448, 448}");
    expect_values(call, "f32[] {100}");
}

Test(dumps, a_wrong_call_is_refused) {
    static const char plain[] = "{\"alpha_real\":1," NUMBERS "}";

    expect_refusal((struct call){"gemm", "f32[2,2]", "a, b, c", plain}, "needs 2");
    expect_refusal((struct call){"gemm", "f32[2,3]", "a, b", plain}, "f32[2,3]");
    expect_refusal((struct call){"gemm", "(f32[2,2], s8[1], s8[1])", "a, b", plain}, "3 results");
    expect_refusal((struct call){"gemm", "f32[2,2]", "a, b", "{\"beta\":0}"},
                   "no dot_dimension_numbers");
    expect_refusal((struct call){"gemm", "f32[2,2]", "a, b", "\"{\""}, "not JSON");
    expect_refusal((struct call){"gemm", "f32[2,2]", "a, b", "{\"beta\":\"1\"," NUMBERS "}"},
                   "beta is not a number");
    expect_refusal(
        (struct call){"gemm", "f32[2,2]", "a, b", "{\"epilogue\":\"DGELU\"," NUMBERS "}"},
        "'DGELU'");
}

Test(dumps, explain_lists_the_dots_of_an_unsupported_module) {
    struct outcome outcome = shell("dotrt explain " DUMP "--device cuda");

    cr_expect_eq(outcome.status, 2);
    expect_words(outcome.err, "rng");
    expect_words(outcome.err, "its 2 dots");
    expect_words(outcome.out, "m=2 n=4 k=16");
    expect_words(outcome.out, "m=4 n=16 k=8");
}

Test(dumps, one_instruction_is_run_timed_or_extracted) {
    expect_out("dotrt run " DUMP "--only %matmul.1 --check", 0, "f32[4,16]");
    expect_out("dotrt run " DUMP "--only fusion --check", 0, "f32[4,2]");
    expect_out("dotrt bench " DUMP "--only inner --json", 0, "\"flops\": 256");
    expect_out("dotrt run " DUMP "--only matmul.1 --output a.safetensors && "
               "dotrt convert " DUMP "--only matmul.1 --to hlo >part.hlo && "
               "dotrt run part.hlo --expect a.safetensors",
               0, "f32[4,16]");

    expect_err("dotrt run " DUMP "--only noise", 2, "rng");
    expect_err("dotrt run " DUMP "--only matmul.2", 2, "'matmul.1'");
    expect_out("dotrt run \"$fixtures/product.hlo\" --only negated --check", 0, "negated");
}

Test(dumps, as_written_keeps_the_precision_the_epilogue_and_the_algorithm) {
    struct outcome usual = shell("dotrt explain " DUMP "--only matmul.1 --device cuda");
    struct outcome kept = shell("dotrt explain " DUMP "--only matmul.1 --device cuda --as-written");

    cr_expect(!strstr(usual.out, "pinned") && !strstr(usual.out, "TF32"), "%s", usual.out);
    expect_words(kept.out, "1 launch");
    expect_words(kept.out, "TF32");
    expect_words(kept.out, "then relu, pinned to algorithm 3");
    cr_expect_null(strstr(kept.err, "not as XLA has it"), "%s", kept.err);

    expect_err("dotrt run " DUMP "--only matmul.1 --as-written", 0, "'matmul.1' runs on the CPU");
    expect_err("dotrt explain " DUMP "--only fusion --device cuda --as-written", 0,
               "is no call of cuBLAS there");
    expect_out("dotrt convert " DUMP "--only matmul.1 --as-written --to json | "
               "dotrt explain - --device cuda",
               0, "pinned to algorithm 3");
}

Test(dumps, as_written_moves_nothing_into_a_call) {
    save_text("around.hlo",
              "x = f32[64,32] parameter(0)\nw = f32[64,16] parameter(1)\n"
              "t = f32[32,64] transpose(x), dimensions={1,0}\n"
              "call = f32[32,16] custom-call(t, w), custom_call_target=\"__cublas$lt$matmul\", "
              "backend_config={\"alpha_real\":1,\"selected_algorithm\":\"0\"," NUMBERS "}\n"
              "two = f32[] constant(2)\ntwos = f32[32,16] broadcast(two), dimensions={}\n"
              "ROOT y = multiply(call, twos)");

    expect_out("dotrt explain around.hlo --device cuda", 0, "1 thunk,");
    expect_out("dotrt explain around.hlo --device cuda --as-written", 0, "3 thunks,");
    expect_err("dotrt run around.hlo --as-written --check", 0, "check passed");
}

Test(dumps, an_intermediate_is_saved_beside_the_results) {
    save_text("steps.hlo", "x = f32[3] parameter(0)\nzero = subtract(x, x)\n"
                           "one = exponential(zero)\nROOT y = add(x, one)");
    save_text("ones.hlo", "ROOT one = f32[3] constant({1, 1, 1})");

    expect_out("dotrt run steps.hlo --dump-value one --dump-value zero=zero.npy", 0, "y = ");
    expect_err("dotrt run ones.hlo --expect one.safetensors", 0, "as expected");
    expect_err("dotrt run ones.hlo --expect zero.npy", 1, "3 of 3 elements differ");
    expect_err("dotrt run steps.hlo --dump-value two", 2, "'two'");
}

Test(dumps, bench_times_each_solver_of_a_dot) {
    struct outcome outcome = shell("dotrt bench " DUMP "--only inner --all-solvers");

    cr_expect_eq(outcome.status, 0, "%s", outcome.err);
    expect_words(outcome.out, " by loops: ");
    expect_words(outcome.out, " by openblas: ");
}

Test(dumps, a_pinned_algorithm_has_a_range) {
    save_text("pinned.hlo", "a = f32[8,8] parameter(0)\nROOT d = dot(a, a), "
                            "lhs_contracting_dims={1}, rhs_contracting_dims={0}, "
                            "pinned_algorithm=1000");
    expect_err("dotrt run pinned.hlo", 2, "must be from 1 to");
}
