/* Custom calls, which run the caller's own kernels between dotrt's thunks. */
#include "tests/support/harness.h"

#include <math.h>

#include "tests/support/callers_kernels.h"

#define AFFINE(config) "custom_call_target=\"affine\", backend_config=\"" config "\""
#define UPDATES ", output_to_operand_aliasing={{}: (0, {})}"

static struct trial begin_with(struct callers_kernels *kernels, dotrt_program *program) {
    struct trial trial = begin_trial(kernels->device, program);
    trial.executable_options.targets = &kernels->target;
    trial.executable_options.target_count = 1;

    for (int i = 0; i < 6; i++)
        set_element(&trial, 0, i, i);
    return trial;
}

DEVICE_TEST(custom, runs_between_dots_on_dense_arrays) {
    struct callers_kernels kernels;
    callers_kernels_begin(&kernels, device);

    struct trial trial = begin_with(
        &kernels,
        parse(
            "x = f32[2,3] parameter(0)\n"
            "turned = transpose(x), dimensions={1,0}\n"
            "both = (f32[3,2], f32[3,2]) custom-call(turned), " AFFINE(
                "10") "\n"
                      "scaled = get-tuple-element(both), index=0\n"
                      "shifted = get-tuple-element(both), index=1\n"
                      "gram = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
                      "half = (f32[2,2], f32[2,2]) custom-call(gram), " AFFINE(
                          "0.5") "\n"
                                 "halved = get-tuple-element(half), index=0\n"
                                 "mixed = dot(shifted, halved), lhs_contracting_dims={1}, "
                                 "rhs_contracting_dims={0}\n"
                                 "unused = f32[2,3] custom-call(x), custom_call_target=\"absent\"\n"
                                 "ROOT all = tuple(scaled, mixed)"));

    /* The halved Gram matrix is ((2.5, 7), (7, 25)). */
    run_trial(&trial);
    ASSERT_OK(trial_launch(&trial));
    EXPECT_VALUES(&trial, 0, 0, 30, 10, 40, 20, 50);
    EXPECT_VALUES(&trial, 1, 30.5, 107, 40, 139, 49.5, 171);
    cr_expect_eq(kernels.calls, is_gpu(device) ? 2 : 4);

    ASSERT_OK(dotrt_check(trial.executable, trial.arrays[DOTRT_PARAMETERS],
                          trial.arrays[DOTRT_RESULTS], NULL));
    trial_release(&trial);
    callers_kernels_end(&kernels);
}

DEVICE_TEST(custom, updates_an_aliased_parameter_with_no_copy) {
    struct callers_kernels kernels;
    callers_kernels_begin(&kernels, device);

    struct trial trial =
        begin_with(&kernels, parse("HloModule m, input_output_alias={ {}: 0 }\n"
                                   "x = f32[6] parameter(0)\n"
                                   "y = f32[6] custom-call(x), " AFFINE("2") UPDATES));
    run_trial(&trial);
    ASSERT_OK(trial_launch(&trial));

    EXPECT_VALUES(&trial, 0, 0, 4, 8, 12, 16, 20);
    cr_expect_eq(dotrt_plan_thunk_count(trial.plan), 1);
    cr_expect(kernels.last_operand == trial.buffers[0].address &&
              kernels.last_result == trial.buffers[0].address);
    trial_release(&trial);

    /* An operand that is still needed is copied first. */
    trial = begin_with(&kernels, parse("x = f32[6] parameter(0)\n"
                                       "y = f32[6] custom-call(x), " AFFINE("2") UPDATES
                                       "\n"
                                       "ROOT z = add(x, y)"));
    run_trial(&trial);
    EXPECT_VALUES(&trial, 0, 0, 3, 6, 9, 12, 15);
    cr_expect_eq(kernels.last_operand, kernels.last_result);

    trial_release(&trial);
    callers_kernels_end(&kernels);
}

DEVICE_TEST(custom, sees_the_size_of_a_named_dimension) {
    struct callers_kernels kernels;
    callers_kernels_begin(&kernels, device);

    struct trial trial = begin_with(
        &kernels, parse("x = f32[n<=6] parameter(0)\n y = f32[n] custom-call(x), " AFFINE("3")));
    ASSERT_OK(trial_bind(&trial));

    trial.binding.sizes = &(dotrt_size){"n", 4};
    ASSERT_OK(dotrt_commands_record(trial.commands, &trial.binding, 1));
    ASSERT_OK(trial_launch(&trial));
    EXPECT_VALUES(&trial, 0, 0, 3, 6, 9, NAN, NAN);

    trial_release(&trial);
    callers_kernels_end(&kernels);
}

/* On a GPU both kinds of failure come in the middle of dotrt's capture. */
DEVICE_TEST(custom, a_failure_is_reported_and_spoils_nothing_else) {
    static const char *const configs[] = {"fail", "wait"};
    struct callers_kernels kernels;
    callers_kernels_begin(&kernels, device);

    for (int i = 0; i < (is_gpu(device) ? 2 : 1); i++) {
        struct trial trial = begin_with(&kernels, parse("x = f32[6] parameter(0)\n y = negate(x)\n"
                                                        "z = f32[6] custom-call(y), " AFFINE("%s"),
                                                        configs[i]));

        dotrt_error *error = trial_bind(&trial);
        expect_error(error ? error : trial_launch(&trial), DOTRT_DEVICE,
                     i == 0 ? "instruction 'z': the custom call 'affine' failed: it was told to"
                            : "recording the graph");
        trial_release(&trial);

        check_program(device, parse("x = f32[6] parameter(0)\n y = negate(x)"));
    }
    callers_kernels_end(&kernels);
}

DEVICE_TEST(custom, a_target_with_no_function_is_refused_by_name) {
    struct trial trial = begin_trial(
        device, parse("x = f32[6] parameter(0)\n y = f32[6] custom-call(x), " AFFINE("1")));

    expect_error(trial_bind(&trial), DOTRT_UNSUPPORTED,
                 "instruction 'y': the custom call 'affine'");
    trial_release(&trial);
}
