/* Cases on which GEMM runtimes are known to have failed. The inputs are all ones unless a test sets
 * them. */
#include "tests/support/harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

#define MATMUL "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
#define BATCHED                                                                                    \
    "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}"

static dotrt_program *dot_program(const char *lhs, const char *rhs, const char *result,
                                  const char *numbers) {
    return parse("a = %s parameter(0)\nb = %s parameter(1)\nROOT d = %s dot(a, b), %s", lhs, rhs,
                 result, numbers);
}

static struct trial trial_of_ones(dotrt_device *device, dotrt_program *program) {
    struct trial trial = begin_trial(device, program);
    for (int i = 0; i < trial.arrays[DOTRT_PARAMETERS]->count; i++)
        fill_parameter(&trial, i, 1);
    return trial;
}

/* Runs and releases the trial. */
static void expect_constant_result(struct trial *trial, double value) {
    run_trial(trial);
    expect_all(trial, 0, value);
    trial_release(trial);
}

static void expect_from_ones(dotrt_device *device, dotrt_program *program, double value) {
    struct trial trial = trial_of_ones(device, program);
    expect_constant_result(&trial, value);
}

DEVICE_TEST(cases, a_scale_is_not_folded_past_a_bias) {
    static const char *const scalings[] = {"divide(sum, sixty_four)",
                                           "multiply(sum, sixty_fourth)"};

    for (int i = 0; i < COUNT_OF(scalings); i++) {
        struct trial trial = trial_of_ones(
            device, parse("a = f32[16,16] parameter(0)\n"
                          "b = f32[16,16] parameter(1)\n"
                          "bias = f32[16,16] parameter(2)\n"
                          "product = f32[16,16] dot(a, b), " MATMUL "\n"
                          "sum = f32[16,16] add(product, bias)\n"
                          "large = f32[] constant(64)\n"
                          "small = f32[] constant(0.015625)\n"
                          "sixty_four = f32[16,16] broadcast(large), dimensions={}\n"
                          "sixty_fourth = f32[16,16] broadcast(small), dimensions={}\n"
                          "ROOT scaled = f32[16,16] %s",
                          scalings[i]));
        fill_parameter(&trial, 2, 48);
        expect_constant_result(&trial, 1);
    }
}

DEVICE_TEST(cases, a_bias_of_one_element) {
    expect_from_ones(device,
                     parse("a = f32[10240,1024] parameter(0)\n"
                           "b = f32[1024,1] parameter(1)\n"
                           "bias = f32[1] parameter(2)\n"
                           "product = f32[10240,1] dot(a, b), " MATMUL "\n"
                           "spread = f32[10240,1] broadcast(bias), dimensions={1}\n"
                           "ROOT sum = f32[10240,1] add(product, spread)"),
                     1025);
}

DEVICE_TEST(cases, the_stride_of_an_axis_of_size_one) {
    struct trial trial =
        trial_of_ones(device, dot_program("f16[3,16,1,32]", "f16[3,8,1,32]", "f16[3,1,16,8]",
                                          "lhs_batch_dims={0,2}, rhs_batch_dims={0,2}, "
                                          "lhs_contracting_dims={3}, rhs_contracting_dims={3}"));

    for (int i = 0; i < 3 * 512; i++) {
        int batch = i / 512;
        set_element(&trial, 0, i, batch + 1);
    }
    run_trial(&trial);

    for (int i = 0; i < 3 * 128; i++) {
        int batch = i / 128;
        cr_assert_eq(element_of(&trial, DOTRT_RESULTS, 0, i), 32 * (batch + 1));
    }
    trial_release(&trial);
}

DEVICE_TEST(cases, an_empty_sum_is_zero) {
    expect_from_ones(device,
                     dot_program("f32[10,1,0]", "f32[10,0,43200]", "f32[10,1,43200]", BATCHED), 0);
}

/* The result starts as NaN in every trial, and a GEMM without an addend must not read the
 * result. */
DEVICE_TEST(cases, a_beta_of_zero_keeps_nan_only_in_a_program) {
    expect_from_ones(device, dot_program("f32[16,8]", "f32[8,16]", "f32[16,16]", MATMUL), 8);

    struct trial trial =
        trial_of_ones(device, parse("a = f32[16,8] parameter(0)\n"
                                    "b = f32[8,16] parameter(1)\n"
                                    "c = f32[16,16] parameter(2)\n"
                                    "product = f32[16,16] dot(a, b), " MATMUL "\n"
                                    "zero = f32[] constant(0)\n"
                                    "zeros = f32[16,16] broadcast(zero), dimensions={}\n"
                                    "scaled = f32[16,16] multiply(c, zeros)\n"
                                    "ROOT sum = f32[16,16] add(product, scaled)"));
    fill_parameter(&trial, 2, NAN);
    expect_constant_result(&trial, NAN);
}

DEVICE_TEST(cases, a_negative_alpha_does_not_read_the_result) {
    static const char *const types[] = {"f32", "f64", "bf16"};

    for (int i = 0; i < COUNT_OF(types); i++) {
        const char *type = types[i];
        expect_from_ones(device,
                         parse("a = %s[33,17] parameter(0)\n"
                               "b = %s[17,24] parameter(1)\n"
                               "product = %s[33,24] dot(a, b), " MATMUL "\n"
                               "factor = %s[] constant(-0.25)\n"
                               "factors = %s[33,24] broadcast(factor), dimensions={}\n"
                               "ROOT scaled = %s[33,24] multiply(product, factors)",
                               type, type, type, type, type, type),
                         -4.25);
    }
}

DEVICE_TEST(cases, more_batches_than_a_grid_dimension) {
    expect_from_ones(
        device, dot_program("f32[100000,1,1]", "f32[100000,1,1]", "f32[100000,1,1]", BATCHED), 1);
    expect_from_ones(
        device, dot_program("s64[100000,2,3]", "s64[100000,3,2]", "s64[100000,2,2]", BATCHED), 3);
    expect_from_ones(
        device, dot_program("s8[70000,2,16]", "s8[70000,16,4]", "s32[70000,2,4]", BATCHED), 16);
    expect_from_ones(device, dot_program("s8[4,16]", "s8[16,70000]", "s32[4,70000]", MATMUL), 16);

    expect_from_ones(
        device,
        parse("a = f32[100000,2,2] parameter(0)\n"
              "b = f32[100000,2,3] parameter(1)\n"
              "x = f32[100000,2,3] triangular-solve(a, b), left_side=true, lower=true\n"
              "ROOT first = f32[100000,1,3] slice(x), slice={[0:100000], [0:1], [0:3]}"),
        1);
}

DEVICE_TEST(cases, odd_int8_sizes_in_every_operand_order) {
    static const char *const layouts[] = {"{1,0}", "{0,1}"};

    for (int i = 0; i < 8; i++) {
        int k = 16 + i / 4;
        check_program(device, parse("a = s8[17,%d]%s parameter(0)\nb = s8[%d,16]%s "
                                    "parameter(1)\nROOT d = s32[17,16] dot(a, b), " MATMUL,
                                    k, layouts[i & 1], k, layouts[i >> 1 & 1]));
    }
}

DEVICE_TEST(cases, f32_keeps_every_bit_at_any_size) {
    struct trial trial = begin_trial(
        device, dot_program("f32[100,1000]", "f32[1000,1000]", "f32[100,1000]", MATMUL));
    fill_parameter(&trial, 1, 0);
    for (int64_t i = 0; i < 1000; i++)
        set_element(&trial, 1, i * 1001, 1);

    run_trial(&trial);
    cr_expect_arr_eq(trial.arrays[DOTRT_RESULTS]->data[0], trial.arrays[DOTRT_PARAMETERS]->data[0],
                     sizeof(float[100][1000]));
    trial_release(&trial);
}

/* Small integers make every order of summation give the same bits. */
static void fill_with_small_integers(struct trial *trial) {
    uint64_t state = 5;

    for (int i = 0; i < trial->arrays[DOTRT_PARAMETERS]->count; i++) {
        for (int64_t position = 0;
             position < shape_elements(&arrays_port(trial->arrays[DOTRT_PARAMETERS], i)->shape);
             position++)
            set_element(trial, i, position, (double)(random_bits(&state) % 5) - 2);
    }
}

DEVICE_TEST(cases, each_buffer_in_turn_is_one_element_off_alignment) {
    static const char *const types[][2] = {
        {"f16", "f16"}, {"s8", "s32"}, {"f8e4m3fn", "f32"}, {"f64", "f64"}};

    for (int type = 0; type < COUNT_OF(types); type++) {
        const char *narrow = types[type][0], *wide = types[type][1];

        for (int buffer = 0; buffer < 5; buffer++) {
            struct trial trial = begin_trial(
                device, parse("a = %s[128,128] parameter(0)\n"
                              "b = %s[128,128]{0,1} parameter(1)\n"
                              "bias = %s[128] parameter(2)\n"
                              "product = %s[128,128] dot(a, b), " MATMUL "\n"
                              "spread = %s[128,128] broadcast(bias), dimensions={1}\n"
                              "sum = %s[128,128] add(product, spread)\n"
                              "ROOT both = (%s[128,128], %s[128,128]) tuple(product, sum)",
                              narrow, narrow, wide, wide, wide, wide, wide, wide));

            trial.shifted = 1u << buffer;
            fill_with_small_integers(&trial);
            ASSERT_OK(trial_check(&trial, NULL));
            trial_release(&trial);
        }
    }
}

static int bind_on_own_thread(void *trial) {
    dotrt_error *error = trial_bind(trial);
    dotrt_error_free(error);
    return error != NULL;
}

DEVICE_TEST(cases, a_graph_outlives_its_neighbour_and_its_thread) {
    struct trial trials[2];

    for (int i = 0; i < COUNT_OF(trials); i++) {
        thrd_t thread;
        int failed;
        trials[i] = trial_of_ones(
            device, dot_program("f32[32,32768]", "f32[32768,32]", "f32[32,32]", MATMUL));

        cr_assert_eq(thrd_create(&thread, bind_on_own_thread, &trials[i]), thrd_success);
        cr_assert_eq(thrd_join(thread, &failed), thrd_success);
        cr_assert_not(failed);
    }

    trial_release(&trials[0]);
    ASSERT_OK(trial_launch(&trials[1]));
    expect_all(&trials[1], 0, 32768);
    trial_release(&trials[1]);
}

DEVICE_TEST(cases, batch_axes_that_are_minor_most) {
    check_program(device,
                  dot_program("f32[100,20,20,3]", "f32[200,20,20,3]", "f32[20,20,100,200]{1,0,3,2}",
                              "lhs_batch_dims={1,2}, rhs_batch_dims={1,2}, "
                              "lhs_contracting_dims={3}, rhs_contracting_dims={3}"));
}

DEVICE_TEST(cases, one_recording_serves_any_routing) {
    struct trial trial = trial_of_ones(
        device, parse("x = f32[6,4] parameter(0)\n"
                      "w = f32[3,4,2] parameter(1)\n"
                      "sizes = s32[3] parameter(2)\n"
                      "ROOT y = f32[6,2] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, "
                      "rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}"));

    for (int i = 0; i < 24; i++) {
        int group = i / 8;
        set_element(&trial, 1, i, group + 1);
    }

    int32_t *sizes = trial.arrays[DOTRT_PARAMETERS]->data[2];
    memcpy(sizes, (int32_t[]){2, 0, 4}, sizeof(int32_t[3]));
    run_trial(&trial);
    EXPECT_VALUES(&trial, 0, 4, 4, 4, 4, 12, 12, 12, 12, 12, 12, 12, 12);

    memcpy(sizes, (int32_t[]){0, 3, 1}, sizeof(int32_t[3]));
    ASSERT_OK(dotrt_device_write(device, trial.buffers[2].address, sizes, sizeof(int32_t[3])));
    ASSERT_OK(trial_launch(&trial));
    EXPECT_VALUES(&trial, 0, 8, 8, 8, 8, 8, 8, 12, 12, 0, 0, 0, 0);
    trial_release(&trial);
}

/* These sums would overflow if split-K rounded its partial sums to f16. */
DEVICE_TEST(cases, split_k_sums_stay_in_f32) {
    struct trial trial =
        trial_of_ones(device, dot_program("f16[16,65536]", "f16[65536,16]", "f16[16,16]", MATMUL));
    for (int i = 0; i < 16 * 65536; i++)
        set_element(&trial, 0, i, i % 65536 < 32768 ? 128 : -128);
    expect_constant_result(&trial, 0);
}

DEVICE_TEST(cases, fresh_processes_give_the_same_bits) {
    int size = is_gpu(device) ? 4096 : 512;
    char line[1024];

    snprintf(line, sizeof line,
             "folder=$(mktemp -d) && trap 'rm -r $folder' EXIT && for i in 1 2 3; do "
             "echo 'a = f32[%d,%d] parameter(0)  ROOT d = f32[%d,%d] dot(a, a), " MATMUL "' | "
             "'%s' run - --device %s --output $folder/$i.npy && cmp $folder/1.npy $folder/$i.npy "
             "|| exit 1; done",
             size, size, size, size,
             getenv("DOTRT_COMMAND") ? getenv("DOTRT_COMMAND") : COMMAND_PATH,
             dotrt_device_name(device));
    int status = system(line); /* NOLINT(cert-env33-c): fresh processes are the point */
    cr_expect_eq(status, 0);
}

/* These tests take tens of gigabytes, so they run only if DOTRT_LARGE_TESTS is set. */
static void skip_unless_large_tests_are_wanted(dotrt_device *device) {
    if (!getenv("DOTRT_LARGE_TESTS")) {
        dotrt_device_release(device);
        cr_skip_test("DOTRT_LARGE_TESTS is not set");
    }
}

DEVICE_TEST(large, a_result_of_more_than_two_to_the_31_elements) {
    skip_unless_large_tests_are_wanted(device);
    expect_from_ones(device,
                     dot_program("f16[65536,1]", "f16[1,32768]", "f16[65536,32768]", MATMUL), 1);
    expect_from_ones(device,
                     dot_program("f16[65537,1]", "f16[1,32769]", "f16[65537,32769]", MATMUL), 1);
}

DEVICE_TEST(large, an_operand_of_more_than_two_to_the_32_elements) {
    skip_unless_large_tests_are_wanted(device);
    expect_from_ones(
        device, dot_program("f16[2,1073741825,2]", "f16[2,2,1]", "f16[2,1073741825,1]", BATCHED),
        2);
}

DEVICE_TEST(large, an_elementwise_fusion_of_more_than_two_to_the_31_elements) {
    skip_unless_large_tests_are_wanted(device);
    expect_from_ones(
        device,
        parse("x = s8[65537,32769] parameter(0)\n"
              "doubled = s8[65537,32769] add(x, x)\n"
              "ROOT turned = s8[32769,65537]{1,0} transpose(doubled), dimensions={1,0}"),
        2);
}
