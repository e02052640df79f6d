/* dotrt compile, saved plans, and the options for tuning and constant parameters. */
#include <stdlib.h>
#include <string.h>

#include "runtime/executable/variants.h"
#include "tests/command/shell.h"

#define PRODUCT "\"$fixtures/product.hlo\" "
#define STORED "\"$fixtures/../../formats/version_1"

COMMAND_SUITE(plans);

Test(plans, every_command_takes_a_saved_plan) {
    expect_err("dotrt compile " PRODUCT "--solver loops --tune --output p.plan", 0, "device: cpu");
    expect_out("dotrt run " PRODUCT
               "--output a.safetensors && dotrt run p.plan --expect a.safetensors",
               0, "negated");
    expect_out("cat p.plan | dotrt explain -", 0, "by loops");
    expect_out("dotrt explain p.plan --device cuda", 0, "planned for an NVIDIA H100");
    expect_out("dotrt bench p.plan --json", 0, "\"workload\": \"p\"");
    expect_out("dotrt convert p.plan --to hlo", 0, "negate(");
    expect_out("dotrt compile p.plan --output q.plan && cmp p.plan q.plan && echo same", 0, "same");

    expect_err("dotrt compile " PRODUCT, 2, "needs --output");
    expect_err("dotrt compile " PRODUCT "--output missing/p.plan", 2,
               "missing/p.plan: cannot create");
    expect_err("dotrt test p.plan", 2, "this is a saved plan");
}

Test(plans, a_target_takes_the_place_of_a_gpu) {
    expect_out("dotrt explain " PRODUCT "--target sm_120", 0,
               "planned for sm_120 (NVIDIA RTX 5090)");
    expect_err("dotrt explain " PRODUCT "--target sm_70", 2, "sm_100 and sm_120");
    expect_err("dotrt compile " PRODUCT "--target sm_80 --tune --output p.plan", 2,
               "takes no --tune");
    expect_err("dotrt run " PRODUCT "--target sm_80", 2, "runs only on a GPU");
    expect_err("DOTRT_TARGET=a100 dotrt run " PRODUCT, 2, "DOTRT_TARGET is 'a100'");
}

#ifdef HAS_CUDA
Test(plans, compiling_for_a_target_needs_no_gpu) {
    struct outcome outcome =
        shell("dotrt compile \"$fixtures/../../../samples/ranks/tensor_parallel.json\" --target "
              "sm_89 --output r.plan");
    if (strstr(outcome.err, "libnvrtc") && !getenv("DOTRT_REQUIRE_NVRTC"))
        cr_skip_test("no NVRTC");

    cr_expect_eq(outcome.status, 0, "%s", outcome.err);
    expect_out("dotrt compile " PRODUCT
               "--target sm_89 --output p.plan && grep -ac '^module ' p.plan",
               0, "1");
    expect_err("dotrt run p.plan --check", 0, "was saved for sm_89");
}
#endif

Test(plans, a_damaged_or_newer_plan_is_refused) {
    expect_err("dotrt compile " PRODUCT "--output p.plan; head -c -1 p.plan | dotrt run -", 2,
               "damaged or cut short");
    expect_err("sed s/negate/floor/ p.plan | dotrt run -", 2, "damaged or cut short");
    expect_err("sed 1s/1/2/ p.plan | dotrt run -", 2, "version 2 of the format");
}

/* These two files were made on an H100. */
Test(plans, the_first_version_of_each_format_opens) {
    struct outcome outcome = shell("dotrt run " STORED ".plan\" --check");
    cr_expect_eq(outcome.status, 0);
    expect_words(outcome.err, "was saved for NVIDIA H100");
    expect_words(outcome.err, "prepared again for the CPU");
    expect_out("dotrt explain " STORED ".plan\" --device cuda", 0, "bytes of packed weights");

    expect_out("dotrt run " PRODUCT "--import-tuning " STORED
               "_tuning.json\" --export-tuning again.json && "
               "cmp again.json " STORED "_tuning.json\" && echo same",
               0, "same");
}

Test(plans, wrong_tuning_files_are_refused) {
    save_text("newer.json", "{\"format\": \"dotrt.tuning/2\"}");
    save_text("numbers.json", "{\"format\": \"dotrt.tuning/1\", \"results\": {\"a\": 1}}");
    save_text("windows.json",
              "\xef\xbb\xbf{\"format\": \"dotrt.tuning/1\",\r\n\"results\": {}}\r\n");

    expect_err("dotrt run " PRODUCT "--import-tuning newer.json", 2, "needs a newer dotrt");
    expect_err("dotrt run " PRODUCT "--import-tuning numbers.json", 2, "must be a string");
    expect_err("dotrt run " PRODUCT "--import-tuning " PRODUCT, 2, "line 1");
    expect_err("dotrt run " PRODUCT "--import-tuning missing.json", 2, "missing.json: cannot open");
    expect_out("dotrt run " PRODUCT "--import-tuning windows.json", 0, "negated");
    expect_err("dotrt run " PRODUCT "--tune-seconds 1", 2, "needs --tune");
}

Test(plans, constant_parameters_are_named_numbered_or_ranges) {
    save_text("p.hlo",
              "x = f32[2,3] parameter(0)\nw = s8[3,2] parameter(1)\nf = f32[3,2] convert(w)\n"
              "y = dot(x, f), lhs_contracting_dims={1}, rhs_contracting_dims={0}");

    expect_out("dotrt explain p.hlo --constant w", 0, "once, when the weights are bound");
    expect_out("dotrt explain p.hlo --constant 0-1", 0, "pack-once: 1 hoisted");
    expect_err("dotrt run p.hlo --constant 1- --constant 1 --check --tune", 0, "check passed");
    expect_err("dotrt run p.hlo --constant 2", 2, "none of these");
    expect_err("dotrt run p.hlo --memory-limit 16", 2, "but the limit is 16");
}

static const char sized_layers[] =
    "x = bf16[tokens<=64,512] parameter(0)\nw = bf16[512,512] parameter(1)\n"
    "v = bf16[512,256] parameter(2)\n"
    "a = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "b = dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}\nt = tanh(a)\n"
    "c = dot(t, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}\ny = multiply(b, c)\n";

/* A program with static shapes would get generated GEMM kernels here. A program with dynamic shapes
 * does not. */
Test(plans, explain_at_a_size_shows_the_dynamic_plan) {
    save_text("p.hlo", sized_layers);
    cr_expect_str_eq(shell("dotrt explain p.hlo --device cuda --size tokens=64").out,
                     shell("dotrt explain p.hlo --device cuda").out);
    expect_out("dotrt explain p.hlo --device cuda --size tokens=3", 0, "in a bucket from 3 to 4)");
    expect_out("dotrt explain p.hlo --device cuda --size tokens=3", 0, "n=3 ");
}

Test(plans, a_specialized_plan_is_the_one_that_the_executable_runs) {
    dotrt_device *device;
    dotrt_program *program;
    expect_success(dotrt_device_open(
        "auto", &(dotrt_device_options){sizeof(dotrt_device_options), .flags = DOTRT_NO_CACHE},
        &device));
    expect_success(dotrt_program_parse(sized_layers, strlen(sized_layers), "p", &program));

    for (uint32_t tuned = 0; tuned < 2; tuned++) {
        dotrt_plan_options options = {sizeof options, .use_tuning = tuned};
        dotrt_plan *plan, *sized, *running;
        dotrt_executable *executable;
        expect_success(dotrt_plan_create(program, device, &options, &plan));
        expect_success(dotrt_executable_create(plan, device, NULL, &executable));

        for (int64_t tokens = 0; tokens <= 64; tokens++) {
            struct variant *variant;
            char *shown, *run;
            expect_success(dotrt_plan_specialize(plan, &(dotrt_size){"tokens", tokens}, 1, &sized));
            expect_success(variant_for_sizes(executable, &tokens, &variant));
            expect_success(dotrt_plan_explain(sized, DOTRT_EXPLAIN_JSON, &shown));
            expect_success(plan_at_sizes(variant->plan, &tokens, &running));
            expect_success(dotrt_plan_explain(running, DOTRT_EXPLAIN_JSON, &run));
            cr_expect_str_eq(shown, run);

            dotrt_text_free(shown);
            dotrt_text_free(run);
            dotrt_plan_release(running);
            variant_release(variant);
            dotrt_plan_release(sized);
        }
        dotrt_executable_release(executable);
        dotrt_plan_release(plan);
    }
    dotrt_program_release(program);
    dotrt_device_release(device);
}
