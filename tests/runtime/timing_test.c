/* dotrt_time_thunks. No test depends on how long anything takes. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

#include "tests/support/callers_kernels.h"
#include "tests/support/random_program.h"

/* Binds the trial, and leaves the results in its arrays. */
static dotrt_plan *time_trial(struct trial *trial) {
    dotrt_plan *timed;
    trial->direct = true;

    ASSERT_OK(trial_bind(trial));
    ASSERT_OK(dotrt_time_thunks(&trial->binding, &timed));
    ASSERT_OK(trial_fetch(trial));
    return timed;
}

static dotrt_thunk thunk_of(const dotrt_plan *plan, size_t index) {
    dotrt_thunk thunk = {.size = sizeof thunk};
    ASSERT_OK(dotrt_plan_thunk(plan, index, &thunk));
    return thunk;
}

static json_t *describe(const dotrt_plan *plan) {
    char *text;
    ASSERT_OK(dotrt_plan_explain(plan, DOTRT_EXPLAIN_JSON, &text));

    json_t *description = json_loads(text, 0, NULL);
    cr_assert_not_null(description);
    dotrt_text_free(text);
    return description;
}

/* Each thunk of a run has a time, and starts after its branch is free and its dependencies have
 * ended. */
static void expect_a_timeline(const dotrt_plan *timed) {
    json_t *description = describe(timed);

    for (size_t i = 0; i < dotrt_plan_thunk_count(timed); i++) {
        const json_t *described = json_array_get(json_object_get(description, "thunks"), i);
        const json_t *needs = json_object_get(described, "needs");
        dotrt_thunk thunk = thunk_of(timed, i);

        cr_expect(isfinite(thunk.measured_seconds) && thunk.measured_seconds >= 0);
        cr_expect_eq(thunk.measured_seconds == 0, thunk.runs_once);
        cr_expect_eq(!json_object_get(described, "measured_us"), thunk.runs_once);

        for (size_t j = 0; j < i; j++) {
            dotrt_thunk earlier = thunk_of(timed, j);
            bool comes_first = earlier.branch == thunk.branch;

            for (size_t k = 0; k < json_array_size(needs); k++)
                comes_first |= json_integer_value(json_array_get(needs, k)) == (json_int_t)j;
            if (comes_first)
                cr_expect_geq(thunk.start_seconds, earlier.start_seconds + earlier.measured_seconds,
                              "thunk %zu starts before thunk %zu ends", i, j);
        }
    }
    json_decref(description);
}

DEVICE_TEST(timing, random_programs_get_a_timeline_and_their_results) {
    static const enum recipe recipes[] = {RECIPE_PROGRAM, RECIPE_LAYERS};

    for (int seed = 0; seed < 12; seed++) {
        dotrt_program *program;
        ASSERT_OK(random_program(recipes[seed % COUNT_OF(recipes)], seed, &program));

        struct trial trial = begin_trial(device, program);
        dotrt_plan *timed = time_trial(&trial);

        expect_a_timeline(timed);
        ASSERT_OK(dotrt_check(trial.executable, trial.arrays[DOTRT_PARAMETERS],
                              trial.arrays[DOTRT_RESULTS], NULL));
        dotrt_plan_release(timed);
        trial_release(&trial);
    }
}

DEVICE_TEST(timing, a_parameter_is_updated_only_once) {
    struct trial trial =
        begin_trial(device, parse("HloModule m, input_output_alias={ {}: 0 }\n"
                                  "c = f32[64,64] parameter(0)\na = f32[64,64] parameter(1)\n"
                                  "p = dot(a, a), " BY_COLUMNS "\nsum = add(c, p)"));
    fill_parameter(&trial, 0, 5);
    fill_parameter(&trial, 1, 1);

    dotrt_plan_release(time_trial(&trial));
    expect_all(&trial, 0, 5 + 64);
    trial_release(&trial);
}

DEVICE_TEST(timing, packing_has_no_time) {
    static const int32_t weights[] = {1};
    struct trial trial =
        begin_trial(device, parse("x = f32[8,32] parameter(0)\nq = f32[32,16] parameter(1)\n"
                                  "w = sqrt(q)\ny = dot(x, w), " BY_COLUMNS));
    trial.options = (dotrt_plan_options){.constants = weights, .constant_count = 1};
    fill_parameter(&trial, 0, 1);
    fill_parameter(&trial, 1, 4);

    dotrt_plan *timed = time_trial(&trial);
    cr_expect(thunk_of(timed, 0).runs_once);
    expect_a_timeline(timed);
    expect_all(&trial, 0, 2 * 32);

    dotrt_plan_release(timed);
    trial_release(&trial);
}

DEVICE_TEST(timing, the_plan_has_the_bindings_sizes_and_outlives_the_executable) {
    static const dotrt_size three = {"n", 3};
    struct trial trial = {device,
                          parse("x = f32[n<=8,4] parameter(0)\nw = f32[4,5] parameter(1)\n"
                                "y = dot(x, w), " BY_COLUMNS),
                          .binding = {.sizes = &three, .size_count = 1}};
    ASSERT_OK(trial_begin(&trial, 0));

    dotrt_plan *timed = time_trial(&trial);
    cr_expect_eq(thunk_of(trial.plan, 0).measured_seconds, 0);
    trial_release(&trial);

    json_t *description = describe(timed);
    cr_expect_eq(json_number_value(json_object_get(description, "flops")), 2 * 3 * 4 * 5);
    json_decref(description);

    char *text;
    ASSERT_OK(dotrt_plan_explain(timed, DOTRT_EXPLAIN_TEXT, &text));
    cr_expect_not_null(strstr(text, "measured at"));
    dotrt_text_free(text);
    dotrt_plan_release(timed);
}

DEVICE_TEST(timing, a_custom_calls_failure_is_returned) {
    struct callers_kernels kernels;
    callers_kernels_begin(&kernels, device);

    struct trial trial =
        begin_trial(device, parse("x = f32[6] parameter(0)\ny = f32[6] custom-call(x), "
                                  "custom_call_target=\"affine\", backend_config=\"fail\""));
    trial.executable_options.targets = &kernels.target;
    trial.executable_options.target_count = 1;
    trial.direct = true;
    ASSERT_OK(trial_bind(&trial));

    dotrt_plan *timed;
    dotrt_error *error = dotrt_time_thunks(&trial.binding, &timed);
    cr_assert_not_null(error);
    cr_expect_not_null(strstr(dotrt_error_message(error), "instruction 'y'"));
    cr_expect_null(timed);

    dotrt_error_free(error);
    trial_release(&trial);
    callers_kernels_end(&kernels);
}

DEVICE_TEST(timing, wrong_bindings_are_refused) {
    struct trial trial = begin_trial(device, parse("x = f32[4] parameter(0)\ny = negate(x)"));
    dotrt_binding copy = {sizeof copy, .action = DOTRT_COPY};
    dotrt_plan *timed;
    ASSERT_OK(trial_bind(&trial));

    expect_error(dotrt_time_thunks(NULL, &timed), DOTRT_INVALID, "binding");
    expect_error(dotrt_time_thunks(&trial.binding, NULL), DOTRT_INVALID, "timed");
    expect_error(dotrt_time_thunks(&copy, &timed), DOTRT_INVALID, "a copy has no thunks");

    trial.binding.parameter_count = 0;
    expect_error(dotrt_time_thunks(&trial.binding, &timed), DOTRT_INVALID, "parameter");
    cr_expect_null(timed);
    trial_release(&trial);
}
