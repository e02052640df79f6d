/* A plan and a tuning file that dotrt 0.1.0 saved on an H100, from samples/gated.mlir. */
#include <string.h>

#include "runtime/backend.h"
#include "runtime/executable/plans.h"
#include "tests/command/shell.h"

#define RELEASED TESTS_DIR "/command/fixtures/gated_h100"

static const char machine[] = "NVIDIA H100 80GB HBM3 with 132 multiprocessors and cuBLASLt 130100";

COMMAND_SUITE(released);

Test(released, the_plan_runs_on_the_cpu) {
    expect_err("dotrt run '" RELEASED ".plan' --check --output y.npy", 0, "check passed");
    expect_err("dotrt run '" TESTS_DIR "/../samples/gated.mlir' --expect y.npy", 0, "as expected");
}

Test(released, every_tuning_result_is_kept) {
    expect_out("dotrt run '" RELEASED ".plan' --import-tuning '" RELEASED ".tuning.json'"
               " --export-tuning again.json && cmp again.json '" RELEASED
               ".tuning.json' && echo same",
               0, "same");
}

/* Tuning results that are layered over others record which keys the planner looked up. A change to
 * the digest of a thunk would leave every saved result unused, with no other sign. */
Test(released, planning_for_an_h100_finds_every_result_of_the_plan) {
    dotrt_program *program;
    dotrt_plan *plan;
    struct tuning *saved, *used;
    struct target target;

    cuda_target(&target);
    expect_success(dotrt_program_load(RELEASED ".plan", &program));
    expect_success(tuning_create(machine, NULL, &saved));
    expect_success(import_saved_tuning(saved, program));
    expect_success(tuning_create(machine, saved, &used));
    expect_success(plan_compile(program, &target, &(dotrt_plan_options){0}, used, &plan));

    cr_expect_eq(saved->results.list.count, 3);
    cr_expect_eq(used->results.list.count, 3);

    dotrt_plan_release(plan);
    tuning_release(used);
    tuning_release(saved);
    dotrt_program_release(program);
}

/* The tile config of the plan's last GEMM, if its tuning result is `choice`. */
static const char *config_chosen_by(struct choice choice) {
    dotrt_program *program;
    dotrt_plan *plan;
    struct tuning *tuning;
    struct target target;

    cuda_target(&target);
    expect_success(dotrt_program_load(RELEASED ".plan", &program));
    expect_success(tuning_create(machine, NULL, &tuning));
    expect_success(import_saved_tuning(tuning, program));
    expect_success(tuning_store(tuning, "solver of 383bd5ddb045308910ee98e69618c6aa", choice));
    expect_success(plan_compile(program, &target, &(dotrt_plan_options){0}, tuning, &plan));

    const char *name = plan->steps.items[plan->steps.count - 1].thunk->config->name;

    dotrt_plan_release(plan);
    tuning_release(tuning);
    dotrt_program_release(program);
    return name;
}

/* dotrt 0.1.0 stored a tile config as its position in the solver's table. */
Test(released, the_numbers_of_tile_configs_keep_their_meaning) {
    cr_expect_str_eq(config_chosen_by((struct choice){"skinny 1"}), "n16_split8");
    cr_expect_str_eq(config_chosen_by((struct choice){"skinny 6"}), "n16_split4");
    cr_expect_str_eq(config_chosen_by((struct choice){"skinny n16_split4"}), "n16_split4");
    cr_expect_str_eq(config_chosen_by((struct choice){"strided 12"}), "16x16");
    cr_expect_str_eq(config_chosen_by((struct choice){"strided 16x16"}), "16x16");
}

/* On a matching GPU, the saved plan and the tuning file must give the same plan. */
Test(released, a_matching_gpu_uses_the_results) {
    dotrt_device_options options = {sizeof options, .flags = DOTRT_NO_CACHE};
    dotrt_device *device;
    expect_success(dotrt_device_open("auto", &options, &device));

    if (strcmp(device->tuning->machine, machine) != 0) {
        dotrt_device_release(device);
        cr_skip_test("there is no %s", machine);
    }

    dotrt_program *programs[2];
    char *texts[2];
    expect_success(dotrt_program_load(RELEASED ".plan", &programs[0]));
    expect_success(dotrt_program_load(TESTS_DIR "/../samples/gated.mlir", &programs[1]));
    expect_success(dotrt_device_import_tuning(device, RELEASED ".tuning.json"));

    for (uint32_t i = 0; i < 2; i++) {
        dotrt_plan *plan;
        dotrt_executable *executable;
        dotrt_plan_options tuned = {sizeof tuned, .use_tuning = i};

        expect_success(dotrt_plan_create(programs[i], device, &tuned, &plan));
        expect_success(dotrt_executable_create(plan, device, NULL, &executable));
        expect_success(dotrt_plan_explain(plan, DOTRT_EXPLAIN_TEXT, &texts[i]));
        cr_expect(plan->tuning && plan->tuning->results.list.count >= 3);

        dotrt_executable_release(executable);
        dotrt_plan_release(plan);
        dotrt_program_release(programs[i]);
    }

    cr_expect_str_eq(texts[0], texts[1]);
    dotrt_text_free(texts[0]);
    dotrt_text_free(texts[1]);
    dotrt_device_release(device);
}
