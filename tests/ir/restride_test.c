#include "tests/support/harness.h"

static dotrt_error *restride(dotrt_program *program, const int64_t *first_parameter,
                             const int64_t *result, dotrt_program **restrided) {
    dotrt_error *error = dotrt_program_restride(program, (const int64_t *[]){first_parameter, NULL},
                                                &result, restrided);
    dotrt_program_release(program);
    return error;
}

static dotrt_program *plus_a_literal(void) {
    return parse("x = s32[2,3] parameter(0)\nc = s32[2,3] constant({{10, 20, 30}, {40, 50, 60}})\n"
                 "y = add(x, c)");
}

DEVICE_TEST(restride, a_parameter_runs_backwards_into_a_column_major_result) {
    dotrt_program *program;
    ASSERT_OK(restride(plus_a_literal(), (int64_t[]){8, -2}, (int64_t[]){1, 2}, &program));

    const dotrt_shape *parameter = &dotrt_program_port(program, DOTRT_PARAMETERS, 0)->shape;
    cr_expect_eq(dotrt_shape_bytes(parameter), (8 + 2 * 2 + 1) * sizeof(int32_t));
    cr_expect_eq(dotrt_program_port(program, DOTRT_RESULTS, 0)->shape.strides[1], 2);

    struct trial trial = begin_trial(device, program);
    for (int i = 0; i < 6; i++)
        set_element(&trial, 0, i, i);

    run_trial(&trial);
    EXPECT_VALUES(&trial, 0, 12, 21, 30, 45, 54, 63);
    trial_release(&trial);
}

DEVICE_TEST(restride, a_bitcast_keeps_its_meaning) {
    dotrt_program *program;
    ASSERT_OK(restride(parse("x = s32[2,3] parameter(0)\ny = s32[6] bitcast(x)"), (int64_t[]){1, 2},
                       NULL, &program));

    struct trial trial = begin_trial(device, program);
    for (int i = 0; i < 6; i++)
        set_element(&trial, 0, i, i);

    run_trial(&trial);
    EXPECT_VALUES(&trial, 0, 0, 1, 2, 3, 4, 5);
    trial_release(&trial);
}

static dotrt_program *in_place(const char *last) {
    return parse("HloModule m, input_output_alias={ {}: (0, {}) }\n"
                 "ENTRY e {\nx = f32[2,3] parameter(0)\n%s\n}",
                 last);
}

Test(restride, a_result_follows_the_parameter_that_it_overwrites) {
    dotrt_program *program;
    ASSERT_OK(restride(in_place("y = negate(x)"), (int64_t[]){5, 1}, NULL, &program));

    cr_expect_eq(dotrt_program_port(program, DOTRT_RESULTS, 0)->shape.strides[0], 5);
    dotrt_program_release(program);
}

Test(restride, strides_that_change_nothing_give_the_same_program) {
    dotrt_program *program = parse("x = f32[1,n<=3] parameter(0)\ny = negate(x)"), *same;
    ASSERT_OK(restride(program, (int64_t[]){77, 1}, NULL, &same));

    cr_expect_eq(same, program);
    dotrt_program_release(same);
}

Test(restride, impossible_strides_are_refused) {
    dotrt_program *program;

    expect_error(restride(in_place("y = negate(x)"), (int64_t[]){-3, 1}, NULL, &program),
                 DOTRT_UNSUPPORTED, "cannot be negative");
    expect_error(restride(in_place("y = f32[6] reshape(x)"), (int64_t[]){1, 2}, NULL, &program),
                 DOTRT_UNSUPPORTED, "must keep its strides");
    expect_error(restride(plus_a_literal(), NULL, (int64_t[]){1, 1}, &program), DOTRT_INVALID,
                 "overlap");
    expect_error(restride(plus_a_literal(), (int64_t[]){INT64_MIN, 1}, NULL, &program),
                 DOTRT_UNSUPPORTED, "past the limit");
    expect_error(restride(parse("x = f32[n<=3] parameter(0)\ny = negate(x)"), (int64_t[]){2}, NULL,
                          &program),
                 DOTRT_UNSUPPORTED, "specialize it");
    cr_expect_null(program);
}
