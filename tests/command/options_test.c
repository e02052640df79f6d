/* The command line, the devices, and the commands that show a program. */
#include "tests/command/shell.h"

COMMAND_SUITE(options);

#define PRODUCT " \"$fixtures/product.hlo\" "

Test(options, help_and_version) {
    expect_out("dotrt --help", 0, "test     FILE.mlir...");
    expect_out("dotrt run --help", 0, "--expect FILE");
    expect_out("dotrt --version", 0, "dotrt 0.");
    expect_err("dotrt", 2, "usage: dotrt COMMAND");
}

Test(options, mistakes_are_named) {
    expect_err("dotrt walk", 2, "there is no command 'walk'");
    expect_err("dotrt run", 2, "run takes PROGRAM, but was given 0 arguments");
    expect_err("dotrt explain" PRODUCT "--check", 2, "explain has no option '--check'");
    expect_err("dotrt run" PRODUCT "--seed -1", 2, "was given '-1'");
    expect_err("dotrt run" PRODUCT "--input", 2, "--input needs a value");
    expect_err("dotrt run" PRODUCT "--device tpu", 2, "'tpu'");
    expect_err("dotrt explain" PRODUCT ">/dev/full", 2, "cannot write the output");
}

Test(options, no_option_is_accepted_and_then_ignored) {
    expect_err("dotrt compile" PRODUCT "--input x.npy --output p", 2, "--input needs --tune");
    expect_err("dotrt compile" PRODUCT "--seed 0 --output p", 2, "--seed needs --tune");
    expect_err("dotrt run" PRODUCT "--input x.npy --input-scale 2", 2, "is for random inputs");
    expect_err("dotrt run" PRODUCT "--check --tolerance 1", 2, "--tolerance needs --expect");
    expect_err("dotrt run" PRODUCT "--memory-limit 0", 2, "must be above 0");
    expect_err("dotrt bench" PRODUCT "--multiprocessors 8", 2, "is for a GPU");
    expect_err("dotrt explain" PRODUCT "--html a --html b", 2, "was given 'a' and 'b'");
    expect_err("dotrt explain" PRODUCT "--device cuda --use-tuning", 2, "no tuning results can be");
    cr_expect_eq(count_files(), 0);
}

Test(options, auto_says_what_it_chose) {
    expect_err("dotrt run" PRODUCT, 0, "device: cpu");
    cr_expect_str_empty(shell("dotrt run" PRODUCT "--device cpu").err);
}

Test(options, cuda_never_falls_back) {
    expect_err("dotrt run" PRODUCT "--device cuda --output y.safetensors", 2,
               "cannot use device 'cuda'");
    expect_err("dotrt einsum 'i->' 'f32[2]' --device cuda:1", 2, "cannot use device 'cuda:1'");
    expect_err("dotrt bench" PRODUCT "--device cuda", 2, "cannot use device 'cuda'");
    expect_err("dotrt test \"$fixtures/checks.mlir\" --device cuda", 2, "cannot use device 'cuda'");
    cr_expect_eq(count_files(), 0);
}

Test(options, solvers_are_chosen_by_name) {
    expect_out("dotrt explain" PRODUCT "--solver loops", 0, "by loops");
    expect_out("dotrt explain" PRODUCT "--solver openblas", 0, "by openblas");
    expect_err("dotrt run" PRODUCT "--solver magic", 2, "solver 'magic'; the choices are openblas");
}

Test(options, passes_are_disabled_and_dumped_by_name) {
    save_text("unary.hlo", "a = f32[8] parameter(0)\n b = tanh(a)\n c = negate(b)\n");

    expect_out("dotrt explain unary.hlo", 0, "1 thunk,");
    expect_out("dotrt explain unary.hlo --disable-pass fuse --disable-pass merge", 0, "2 thunks,");
    expect_err("dotrt run unary.hlo --dump-after dead-code --dump-after fuse", 0,
               "// after fuse\n");

    expect_err("dotrt run unary.hlo --disable-pass magic", 2, "there is no pass 'magic'");
    expect_err("dotrt bench unary.hlo --dump-after magic", 2, "there is no pass 'magic'");
    expect_err("dotrt run unary.hlo --disable-pass lower", 2, "'lower' cannot be disabled");
}

Test(options, explain_shows_the_descriptors) {
    expect_out("dotrt explain" PRODUCT "--solver openblas", 0, "m=2 n=2 k=3");
}

Test(options, explain_prints_json) {
    save_text("dot.hlo", "a = f32[64,32] parameter(0)\n b = f32[32,16] parameter(1)\n"
                         "c = dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n");
    json_t *plan = output_as_json("dotrt explain dot.hlo --json"), *thunks;
    double launches, flops, temp_bytes;

    cr_assert_eq(json_unpack(plan, "{s:o, s:F, s:F, s:F}", "thunks", &thunks, "launches", &launches,
                             "flops", &flops, "temp_bytes", &temp_bytes),
                 0);
    cr_expect_eq(json_array_size(thunks), 1);
    cr_expect_eq(launches, 1);
    cr_expect_eq(flops, 2 * 64 * 32 * 16);
    cr_expect_eq(temp_bytes, 0);
    json_decref(plan);
}

Test(options, bench_prints_json) {
    json_t *row = output_as_json("dotrt bench" PRODUCT "--json --check");
    const char *peer, *workload;
    double us, compile_s;

    cr_assert_eq(json_unpack(row, "{s:s, s:s, s:F, s:F}", "peer", &peer, "workload", &workload,
                             "us", &us, "compile_s", &compile_s),
                 0);
    cr_expect_str_eq(peer, "dotrt");
    cr_expect_str_eq(workload, "product");
    cr_expect(us > 0 && compile_s > 0);
    json_decref(row);
}

Test(options, bench_goes_on_after_a_bad_program) {
    expect_out("dotrt bench absent.hlo" PRODUCT, 2, " us a run");
}

Test(options, convert_keeps_the_program) {
    expect_out("dotrt convert" PRODUCT "--to json", 0, "\"format\": \"dotrt.program/1\"");
    expect_out("dotrt convert" PRODUCT "--to json | dotrt convert - --to hlo", 0,
               "%w = f32[3,2]{0,1} parameter(1)");
    expect_err("dotrt convert" PRODUCT, 2, "convert needs --to");
    expect_err("dotrt convert" PRODUCT "--to onnx", 2, "there is no format 'onnx'");
}
