/* The check must fail on a wrong execution. These tests plant faults in plans and in results. */
#include "tests/support/harness.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ir/reference/reference.h"
#include "tests/support/guard.h"
#include "thunks/plan.h"

static dotrt_program *two_layers(const char *type, int size) {
    char shape[32];
    snprintf(shape, sizeof shape, "%s[%d,%d]", type, size, size);

    return parse(
        "x = %s parameter(0)\n"
        "w = %s parameter(1)\n"
        "first = %s dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
        "squashed = %s tanh(first)\n"
        "gated = %s multiply(squashed, x)\n"
        "ROOT second = %s dot(gated, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        shape, shape, shape, shape, shape, shape);
}

static dotrt_error *check(const struct trial *trial, dotrt_check_report *report) {
    return dotrt_check(trial->executable, trial->arrays[DOTRT_PARAMETERS],
                       trial->arrays[DOTRT_RESULTS], report);
}

/* OpenBLAS and the CPU's own loops run straight from the plan, so editing a step changes what a
 * bound trial computes. */
static struct thunk *step_of(const struct trial *trial, const char *source, enum thunk_kind kind) {
    const struct step *step = trial->plan->steps.items;
    while (step->thunk->kind != kind || strcmp(step->thunk->source, source) != 0)
        step++;
    return (struct thunk *)step->thunk;
}

static void expect_fault_found(const char *type, int size, void (*plant)(struct trial *trial),
                               const char *words) {
    dotrt_device *device;
    ASSERT_OK(dotrt_device_open("cpu", NULL, &device));

    struct trial trial = begin_trial(device, two_layers(type, size));
    trial.options.solver = "openblas";
    ASSERT_OK(trial_check(&trial, NULL));

    plant(&trial);
    dotrt_error_free(trial_launch(&trial));
    expect_error(check(&trial, NULL), DOTRT_MISMATCH, words);

    trial_release(&trial);
    dotrt_device_release(device);
}

static void drop_the_last_term(struct trial *trial) {
    step_of(trial, "first", THUNK_GEMM)->gemm.k--;
}

static void scale_slightly(struct trial *trial) {
    step_of(trial, "second", THUNK_GEMM)->contraction.epilogue.alpha.real = 1.001;
}

static void swap_a_fused_operation(struct trial *trial) {
    struct node *node = step_of(trial, "gated", THUNK_EXPRESSION)->expression.nodes.items;
    while (node->op != OP_TANH)
        node++;
    node->op = OP_ERF;

    /* An executable has its own, compiled form of the nodes. */
    dotrt_executable_release(trial->executable);
    ASSERT_OK(dotrt_executable_create(trial->plan, trial->device, NULL, &trial->executable));
    ASSERT_OK(trial_bind(trial));
}

static void skip_the_last_element(struct trial *trial) {
    step_of(trial, "gated", THUNK_EXPRESSION)->nest.extents[0].value--;
}

Test(check, names_the_first_instruction_that_differs) {
    expect_fault_found("f32", 16, drop_the_last_term,
                       "instruction 'first' (dot) differs at [0,0]: it is");
    expect_fault_found("bf16", 512, drop_the_last_term, "instruction 'first' (dot)");
    expect_fault_found("f32", 512, scale_slightly, "instruction 'second' (dot)");
    expect_fault_found("bf16", 16, swap_a_fused_operation, "instruction 'gated' (multiply)");
}

Test(check, samples_the_corners_of_a_large_program) {
    expect_fault_found("f32", 512, skip_the_last_element,
                       "instruction 'gated' (multiply) differs at [511,511]");
}

DEVICE_TEST(check, sees_one_changed_bit_in_a_large_result) {
    struct trial trial = begin_trial(device, two_layers("f32", 512));
    dotrt_check_report report = {.size = sizeof report};

    /* A generated kernel would keep the first dot out of memory, and so out of the count. */
    trial.options.disable_passes = "products";
    ASSERT_OK(trial_check(&trial, &report));
    cr_expect(report.instructions == 3 && report.sampled == 3 && !report.overflow);

    ((uint32_t *)trial.arrays[DOTRT_RESULTS]->data[0])[512 * 100 + 7] ^= 1;
    expect_error(check(&trial, NULL), DOTRT_MISMATCH, "the result 'second' differs at [100,7]");
    trial_release(&trial);
}

PLAN_TEST(check, finds_one_overflow_that_sampling_would_miss) {
    struct trial trial = begin_trial(device, two_layers("f16", 512));
    dotrt_check_report report = {.size = sizeof report};

    set_element(&trial, 0, 512 * 200 + 3, 300);
    set_element(&trial, 1, 512 * 3 + 77, 300);

    ASSERT_OK(trial_check(&trial, &report));
    cr_expect_str_eq(report.overflow, "first");
    trial_release(&trial);
}

Test(check, rejects_zeros_for_a_very_long_sum) {
    dotrt_device *device;
    ASSERT_OK(dotrt_device_open("cpu", NULL, &device));

    struct trial trial = begin_trial(
        device,
        parse("a = f32[2,400000] parameter(0)\n"
              "b = f32[2,400000] parameter(1)\n"
              "ROOT d = f32[2,2] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={1}"));
    ASSERT_OK(trial_bind(&trial));

    step_of(&trial, "d", THUNK_GEMM)->contraction.epilogue.alpha.real = 0;
    ASSERT_OK(trial_launch(&trial));
    expect_error(check(&trial, NULL), DOTRT_MISMATCH, "instruction 'd' (dot)");

    trial_release(&trial);
    dotrt_device_release(device);
}

static dotrt_check_report report_on(dotrt_device *device, const char *root) {
    struct trial trial =
        begin_trial(device, parse("x = f32[64] parameter(0)\n"
                                  "y = f32[64] parameter(1)\n"
                                  "squashed = f32[64] tanh(x)\n"
                                  "low = f32[] constant(-3.40282347e38)\n"
                                  "lowest = f32[64] broadcast(low), dimensions={}\n"
                                  "infinity = f32[] constant(-inf)\n"
                                  "infinities = f32[64] broadcast(infinity), dimensions={}\n"
                                  "masked = f32[64] subtract(lowest, y)\n"
                                  "same = pred[64] compare(squashed, squashed), direction=EQ\n"
                                  "ROOT root = f32[64] %s",
                                  root));
    dotrt_check_report report = {.size = sizeof report};

    ASSERT_OK(trial_check(&trial, &report));
    cr_expect_null(report.overflow, "%s", root);
    cr_expect_eq(report.unproven != NULL, report.undecided == 64);
    trial_release(&trial);
    return report;
}

DEVICE_TEST(check, decides_masks_and_remainders_or_counts_them_as_undecided) {
    cr_expect_eq(report_on(device, "exponential(masked)").undecided, 0);
    cr_expect_eq(report_on(device, "remainder(squashed, y)").undecided, 0);
    cr_expect_eq(report_on(device, "select(same, infinities, y)").undecided, 64);
}

Test(check, accepts_any_infinity_or_nan_only_for_a_complex_overflow) {
    struct estimate beyond = {{.real = 1e40, .imag = -1e40}, 1e33};
    struct estimate within = {{.real = 1e30, .imag = -1e30}, 1e23};
    struct scalar overflowed = {.real = NAN, .imag = -INFINITY};

    cr_expect_eq(estimate_ratio(beyond, DOTRT_C64, overflowed), 0);
    cr_expect_gt(estimate_ratio(beyond, DOTRT_C64, within.value), 1);
    cr_expect_gt(estimate_ratio(within, DOTRT_C64, overflowed), 1);
    cr_expect_gt(estimate_ratio(beyond, DOTRT_C128, overflowed), 1);
}

/* The ceiling is -0, which each reader rounds to the only zero that the reader's type has. */
DEVICE_TEST(check, trusts_no_sign_of_a_zero_that_the_type_cannot_hold) {
    struct trial trial = begin_trial(
        device, parse("x = f8e4m3fnuz[4] parameter(0)\nzero = f8e4m3fnuz[4] parameter(1)\n"
                      "up = ceil(x)\nabove = compare(zero, up), direction=GT, type=TOTALORDER\n"
                      "wide = f8e4m3fnuz[3,4] broadcast(up), dimensions={1}\n"
                      "ROOT both = tuple(above, wide)"));

    fill_parameter(&trial, 0, -0.25);
    fill_parameter(&trial, 1, 0);
    ASSERT_OK(trial_check(&trial, NULL));
    expect_all(&trial, 0, 0);
    trial_release(&trial);
}

/* ---- Long chains ---- */

/* 200 steps in one kernel. No error bound survives so many GEMMs. */
static struct trial bind_recurrence(dotrt_device *device, double scale) {
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {.arena = &arena};

    text_add(&text, "h0 = f32[5,24] parameter(0)\nw = f32[24,24] parameter(1)\n"
                    "b = f32[5,24] parameter(2)\n");
    for (int i = 1; i <= 200; i++)
        text_printf(&text,
                    "d%d = dot(h%d, w), " BY_COLUMNS "\n"
                    "s%d = add(d%d, b)\nh%d = tanh(s%d)\n",
                    i, i - 1, i, i, i, i);

    struct trial trial = {device, .options = {.solver = "chain", .allow_tf32 = true}};
    ASSERT_OK(dotrt_program_parse(text.bytes, text.length, "recurrence", &trial.program));
    arena_release(&arena);

    ASSERT_OK(trial_begin(&trial, 1));
    ASSERT_OK(dotrt_arrays_randomize(trial.arrays[DOTRT_PARAMETERS], 1, scale));
    ASSERT_OK(trial_bind(&trial));
    cr_assert(trial.plan->steps.count == 1 && trial.plan->arena_bytes == 0);
    return trial;
}

/* Small weights make the recurrence converge, and large weights make it chaotic. */
KERNEL_TEST(check, decides_every_step_of_a_long_chain) {
    for (int i = 0; i < 2; i++) {
        struct trial trial = bind_recurrence(device, i ? 1 : 0.05);
        dotrt_check_report report = {.size = sizeof report};

        ASSERT_OK(trial_launch(&trial));
        ASSERT_OK(check(&trial, &report));
        cr_expect(!report.unproven && report.undecided == 0);
        cr_expect_eq(report.elements, 200 * 5 * 24);
        trial_release(&trial);
    }
}

/* Launches a kernel in which one step has sin for tanh. Returns the changed node. */
static struct node *launch_with_a_wrong_step(struct trial *trial, int step) {
    struct thunk *member = trial->plan->steps.items[0].thunk->members.items[step - 1];
    struct node *node = member->expression.nodes.items;
    while (!node_applies(node, OP_TANH))
        node++;
    node->op = OP_SIN;

    dotrt_executable_release(trial->executable);
    trial_reset(trial);
    ASSERT_OK(dotrt_executable_create(trial->plan, trial->device, NULL, &trial->executable));
    ASSERT_OK(trial_begin(trial, 1));
    ASSERT_OK(dotrt_arrays_randomize(trial->arrays[DOTRT_PARAMETERS], 1, 0.1));
    run_trial(trial);
    return node;
}

/* The recurrence converges, so its result has long forgotten the wrong step. */
KERNEL_TEST(check, names_a_wrong_step_in_a_long_chain) {
    struct trial trial = bind_recurrence(device, 0.1);

    launch_with_a_wrong_step(&trial, 100);
    expect_error(check(&trial, NULL), DOTRT_MISMATCH, "instruction 'h100'");
    trial_release(&trial);
}

KERNEL_TEST(check, finds_a_fault_that_only_the_whole_chain_has) {
    struct trial trial = bind_recurrence(device, 0.1);

    launch_with_a_wrong_step(&trial, 198)->op = OP_TANH;
    expect_error(check(&trial, NULL), DOTRT_MISMATCH, "a run step by step gives");
    trial_release(&trial);
}
