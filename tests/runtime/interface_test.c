/* The public interface: what it refuses, and what it keeps alive. */
#include "tests/support/harness.h"

#include <stdio.h>
#include <string.h>

static dotrt_program *chain_program(void) {
    return parse("a = f32[8,8] parameter(0)\n"
                 "b = f32[8,8] parameter(1)\n"
                 "c = f32[8,8] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
                 "ROOT d = f32[8,8] dot(c, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
}

/* `buffers` are the two parameters, the result and the workspace. */
static dotrt_error *try_binding(const struct trial *trial, const dotrt_buffer *buffers,
                                size_t parameter_count) {
    dotrt_binding binding = {sizeof binding,         trial->executable, buffers,
                             parameter_count,        buffers + 2,       1,
                             .workspace = buffers[3]};
    dotrt_error *error = dotrt_commands_record(trial->commands, &binding, 1);

    if (error) {
        expect_error(dotrt_commands_launch(trial->commands, NULL), DOTRT_INVALID, "no recording");
        expect_error(dotrt_run(&binding, NULL), dotrt_error_code(error),
                     dotrt_error_message(error) + strlen("binding 0: "));
    }
    return error;
}

static dotrt_error *try_replacing(const struct trial *trial, int index, dotrt_buffer replacement) {
    dotrt_buffer buffers[4];
    memcpy(buffers, trial->buffers, sizeof buffers);
    buffers[index] = replacement;
    return try_binding(trial, buffers, 2);
}

PLAN_TEST(binding, refuses_buffers_that_could_go_wrong) {
    struct trial trial = begin_trial(device, chain_program());
    ASSERT_OK(trial_bind(&trial));
    dotrt_buffer a = trial.buffers[0], workspace = trial.buffers[3];

    expect_error(try_binding(&trial, trial.buffers, 1), DOTRT_INVALID,
                 "has 2 parameters, but the binding has 1");
    expect_error(try_replacing(&trial, 1, (dotrt_buffer){NULL, 256}), DOTRT_INVALID,
                 "parameter 1 ('b', f32[8,8]): its address is NULL");
    expect_error(try_replacing(&trial, 0, (dotrt_buffer){a.address, 255}), DOTRT_INVALID,
                 "needs 256 bytes, but its buffer has 255");
    expect_error(try_replacing(&trial, 0, (dotrt_buffer){(char *)a.address + 2, 256}),
                 DOTRT_INVALID, "not aligned to 4 bytes");
    expect_error(try_replacing(&trial, 2, (dotrt_buffer){(char *)a.address + 252, 256}),
                 DOTRT_INVALID, "result 0 overlaps parameter 0");
    expect_error(try_replacing(&trial, 0, workspace), DOTRT_INVALID, "overlaps");
    expect_error(try_replacing(&trial, 3, (dotrt_buffer){workspace.address, 1}), DOTRT_INVALID,
                 "the workspace: it needs");

    /* Parameters may share memory, and the workspace may be left to the library. */
    ASSERT_OK(try_replacing(&trial, 1, a));
    ASSERT_OK(try_replacing(&trial, 3, (dotrt_buffer){0}));

    float on_the_host[64] = {0};
    if (is_gpu(device))
        expect_error(try_replacing(&trial, 0, (dotrt_buffer){on_the_host, 256}), DOTRT_INVALID,
                     "is not memory that cuda:0 can reach");
    trial_release(&trial);
}

DEVICE_TEST(binding, a_graph_and_a_direct_run_give_the_same_bits) {
    struct trial graph = begin_trial(device, chain_program());
    struct trial direct = begin_trial(device, chain_program());
    direct.direct = true;

    ASSERT_OK(trial_check(&graph, NULL));
    run_trial(&direct);
    cr_expect_arr_eq(graph.arrays[DOTRT_RESULTS]->data[0], direct.arrays[DOTRT_RESULTS]->data[0],
                     256);

    trial_release(&graph);
    trial_release(&direct);
}

DEVICE_TEST(handles, commands_keep_their_executable_alive) {
    struct trial trial = begin_trial(device, chain_program());
    fill_parameter(&trial, 0, 1);
    fill_parameter(&trial, 1, 2);
    ASSERT_OK(trial_bind(&trial));

    dotrt_plan_release(trial.plan);
    dotrt_executable_release(trial.executable);
    trial.plan = NULL;
    trial.executable = NULL;

    ASSERT_OK(trial_launch(&trial));
    expect_all(&trial, 0, 16 * 16);
    trial_release(&trial);
}

DEVICE_TEST(handles, more_memory_than_there_is_is_an_error) {
    void *memory;
    expect_error(dotrt_device_allocate(device, (size_t)1 << 46, &memory), DOTRT_OUT_OF_MEMORY,
                 "70368744177664 bytes");
    cr_expect_null(memory);
    check_program(device, chain_program());
}

Test(handles, a_plan_runs_only_on_its_own_kind_of_device) {
    dotrt_program *program = chain_program();
    dotrt_device *device;
    dotrt_plan *plan;
    dotrt_executable *executable;

    ASSERT_OK(dotrt_device_open("cpu", NULL, &device));
    ASSERT_OK(dotrt_plan_create(
        program, NULL, &(dotrt_plan_options){sizeof(dotrt_plan_options), .target = "cuda"}, &plan));
    expect_error(dotrt_executable_create(plan, device, NULL, &executable), DOTRT_INVALID,
                 "made for cuda, and cannot run on cpu");

    dotrt_plan_release(plan);
    dotrt_device_release(device);
    dotrt_program_release(program);
}

Test(options, wrong_options_are_refused_by_name) {
    static const size_t size = sizeof(dotrt_plan_options);
    const struct {
        dotrt_plan_options options;
        const char *words;
    } cases[] = {
        {{.size = 0}, "set it to sizeof(dotrt_plan_options)"},
        {{.size = size + 4096}, "set it to sizeof(dotrt_plan_options)"},
        {{size, .target = "tpu"}, "no target 'tpu'"},
        {{size, .solver = "cublaslt"},
         "no cpu solver 'cublaslt'; the choices are openblas, tiled, blocks, loops"},
        {{size, .disable_passes = "fuse,fusion"}, "no pass 'fusion'"},
        {{size, .disable_passes = "memory"}, "'memory' cannot be disabled"},
    };
    dotrt_program *program = chain_program();
    dotrt_device *device;
    dotrt_plan *plan;

    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_error(dotrt_plan_create(program, NULL, &cases[i].options, &plan), DOTRT_INVALID,
                     cases[i].words);
        cr_expect_null(plan);
    }

    expect_error(dotrt_plan_create(NULL, NULL, NULL, &plan), DOTRT_INVALID, "'program' is NULL");
    expect_error(dotrt_device_open("cuda:-1", NULL, &device), DOTRT_INVALID, "no device 'cuda:-1'");
    expect_error(dotrt_device_open("cuda:999", NULL, &device), DOTRT_UNAVAILABLE,
                 "cannot use device 'cuda:999'");
    dotrt_program_release(program);
}

Test(options, older_and_newer_structs_are_taken) {
    struct {
        dotrt_plan_options known;
        uint64_t later;
    } newer = {{sizeof newer, .target = "cuda"}};
    dotrt_plan_options older = {offsetof(dotrt_plan_options, solver), .solver = "unseen"};
    dotrt_program *program = chain_program();
    dotrt_plan *plan;

    ASSERT_OK(dotrt_plan_create(program, NULL, &older, &plan));
    dotrt_plan_release(plan);
    ASSERT_OK(dotrt_plan_create(program, NULL, &newer.known, &plan));
    dotrt_plan_release(plan);

    newer.later = 1;
    expect_error(dotrt_plan_create(program, NULL, &newer.known, &plan), DOTRT_UNSUPPORTED,
                 "sets a field that dotrt");
    dotrt_program_release(program);
}

Test(version, the_header_and_the_library_agree) {
    char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", DOTRT_VERSION / 10000, DOTRT_VERSION / 100 % 100,
             DOTRT_VERSION % 100);
    cr_expect_str_eq(dotrt_version(), text);
}
