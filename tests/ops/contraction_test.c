/* One contraction, with its epilogue; and what a plan says about its thunks and its ports. */
#include "tests/support/harness.h"

#include <math.h>

enum {
    BATCH = 2,
    M = 5,
    N = 8,
    K = 7,
};

static const dotrt_pairs rows_by_columns = {1, {1}, {0}};

static dotrt_shape shape(const char *text) {
    dotrt_shape parsed;
    ASSERT_OK(dotrt_shape_parse(text, &parsed));
    return parsed;
}

static dotrt_program *contract(dotrt_contraction contraction) {
    dotrt_program *program;
    contraction.size = sizeof contraction;
    ASSERT_OK(dotrt_program_from_contraction(&contraction, &program));
    return program;
}

/* lhs[m, batch, k] with gaps, times rhs[batch, n, k]. */
static dotrt_contraction batched(dotrt_type type) {
    return (dotrt_contraction){
        .lhs = {type, 3, {M, BATCH, K}, {20, 9, 1}},
        .rhs = {type, 3, {BATCH, N, K}, {1, BATCH, (int64_t)BATCH * N}},
        .result = {type, 3, {BATCH, M, N}, {64, 1, 6}},
        .batch = {1, {1}, {0}},
        .contracting = {1, {2}, {2}},
    };
}

static double product_at(const struct trial *trial, int64_t batch, int64_t m, int64_t n) {
    double sum = 0;
    for (int k = 0; k < K; k++)
        sum += element_of(trial, DOTRT_PARAMETERS, 0, (m * BATCH + batch) * K + k) *
               element_of(trial, DOTRT_PARAMETERS, 1, (batch * N + n) * K + k);
    return sum;
}

static double activate(dotrt_activation activation, double x) {
    if (activation == DOTRT_GELU)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return activation == DOTRT_RELU ? fmax(x, 0) : x;
}

static void expect_near(double actual, double expected, dotrt_type type) {
    cr_expect_float_eq(actual, expected, 1e-5 + 1.01 * type_roundoff(type) * fabs(expected),
                       "%g is not %g in %s", actual, expected, type_name(type));
}

/* Parameter 2 is the addend, and any bias follows it. */
static void expect_epilogue(const struct trial *trial, const dotrt_contraction *given, double alpha,
                            double beta) {
    for (int64_t at = 0; at < (int64_t)BATCH * M * N; at++) {
        double sum = alpha * product_at(trial, at / N / M, at / N % M, at % N) +
                     beta * element_of(trial, DOTRT_PARAMETERS, 2, at);
        if (given->bias)
            sum += element_of(trial, DOTRT_PARAMETERS, 3,
                              given->bias->rank == 1 ? at % N : at / N % M);

        expect_near(element_of(trial, DOTRT_RESULTS, 0, at), activate(given->activation, sum),
                    given->result.type);
        if (given->auxiliary)
            expect_near(element_of(trial, DOTRT_RESULTS, 1, at), sum, given->auxiliary->type);
    }
}

DEVICE_TEST(contraction, every_epilogue_is_rounded_once) {
    static const dotrt_type types[] = {DOTRT_F16, DOTRT_BF16, DOTRT_F32, DOTRT_F64};
    const dotrt_shape biases[] = {shape("f32[8]"), shape("f32[5,1]")};
    const dotrt_shape auxiliary = shape("f32[2,5,8]");

    for (int i = 0; i < 24; i++) {
        dotrt_contraction given = batched(types[i % 4]);
        dotrt_shape addend = i % 6 == 5 ? shape_row_major(&given.result) : given.result;

        given.alpha = &(dotrt_scalar){0.3};
        given.beta = &(dotrt_scalar){-1.7};
        given.addend = &addend;
        given.flags = i % 6 == 1 ? DOTRT_IN_PLACE : 0;

        if (i >= 12) {
            given.bias = &biases[i / 4 % 2];
            given.activation = (dotrt_activation)(i % 3);
            given.auxiliary = i % 2 == 0 ? &auxiliary : NULL;
        }

        struct trial trial = begin_trial(device, contract(given));
        trial.direct = i % 2 == 1;
        ASSERT_OK(trial_bind(&trial));
        ASSERT_OK(trial_enqueue(&trial, NULL));
        ASSERT_OK(trial_fetch(&trial));

        expect_epilogue(&trial, &given, 0.3, -1.7);
        trial_release(&trial);
    }
}

static void set_scalars(const struct trial *trial, float alpha, float beta) {
    ASSERT_OK(dotrt_device_write(trial->device, trial->buffers[3].address, &alpha, sizeof alpha));
    ASSERT_OK(dotrt_device_write(trial->device, trial->buffers[4].address, &beta, sizeof beta));
}

DEVICE_TEST(contraction, scalars_on_the_device_are_read_at_each_replay) {
    dotrt_contraction given = batched(DOTRT_BF16);
    given.addend = &given.result;
    given.flags = DOTRT_DEVICE_SCALARS;

    struct trial trial = begin_trial(device, contract(given));
    ASSERT_OK(trial_bind(&trial));

    for (int i = 0; i < 3; i++) {
        set_scalars(&trial, (float)i, 1.5f - (float)i);
        ASSERT_OK(trial_enqueue(&trial, NULL));
        ASSERT_OK(trial_fetch(&trial));
        expect_epilogue(&trial, &given, i, 1.5 - i);
    }
    trial_release(&trial);
}

DEVICE_TEST(contraction, a_factor_of_zero_leaves_its_term_out) {
    dotrt_shape matrix = shape("f32[4,4]");

    for (int i = 0; i < 4; i++) {
        bool on_device = i >= 2, drops_product = i % 2;
        dotrt_scalar alpha = {drops_product ? 0 : 2}, beta = {drops_product ? 3 : 0};

        struct trial trial = begin_trial(device, contract((dotrt_contraction){
                                                     .lhs = matrix,
                                                     .rhs = matrix,
                                                     .result = matrix,
                                                     .contracting = rows_by_columns,
                                                     .alpha = on_device ? NULL : &alpha,
                                                     .beta = on_device ? NULL : &beta,
                                                     .addend = &matrix,
                                                     .flags = on_device ? DOTRT_DEVICE_SCALARS : 0,
                                                 }));
        fill_parameter(&trial, 0, drops_product ? NAN : 1);
        fill_parameter(&trial, 1, 1);
        fill_parameter(&trial, 2, drops_product ? 1 : NAN);
        if (on_device) {
            fill_parameter(&trial, 3, alpha.real);
            fill_parameter(&trial, 4, beta.real);
        }

        run_trial(&trial);
        expect_all(&trial, 0, drops_product ? 3 : 8);
        trial_release(&trial);
    }
}

/* i conj(1 + 2i) (3 + i), twice, is 10 + 10i; and 3 (100 * 100 * 2) - 59990 is 10, if nothing wraps
 * early.
 */
DEVICE_TEST(contraction, complex_and_integer_factors) {
    struct trial trial = begin_trial(device, contract((dotrt_contraction){
                                                 .lhs = shape("c64[1,2]"),
                                                 .rhs = shape("c64[2,1]"),
                                                 .result = shape("c64[1,1]"),
                                                 .contracting = rows_by_columns,
                                                 .alpha = &(dotrt_scalar){0, 1},
                                                 .flags = DOTRT_CONJUGATE_LHS,
                                             }));
    for (int i = 0; i < 2; i++) {
        element_store(DOTRT_C64, trial.arrays[DOTRT_PARAMETERS]->data[0], i,
                      (struct scalar){0, 1, 2});
        element_store(DOTRT_C64, trial.arrays[DOTRT_PARAMETERS]->data[1], i,
                      (struct scalar){0, 3, 1});
    }

    run_trial(&trial);
    cr_expect_arr_eq(trial.arrays[DOTRT_RESULTS]->data[0], ((float[]){10, 10}), sizeof(float[2]));
    trial_release(&trial);

    dotrt_shape bias = shape("s32[]");
    trial = begin_trial(device, contract((dotrt_contraction){
                                    .lhs = shape("u8[3,2]"),
                                    .rhs = shape("s8[2,3]"),
                                    .result = shape("u8[3,3]"),
                                    .contracting = rows_by_columns,
                                    .alpha = &(dotrt_scalar){3},
                                    .bias = &bias,
                                    .activation = DOTRT_RELU,
                                }));
    fill_parameter(&trial, 0, 100);
    fill_parameter(&trial, 1, 100);
    fill_parameter(&trial, 2, -59990);

    run_trial(&trial);
    expect_all(&trial, 0, 10);
    trial_release(&trial);
}

Test(contraction, mistakes_are_named) {
    const dotrt_shape matrix = shape("f32[4,4]"), other = shape("f32[4,5]");
    const dotrt_contraction good = {sizeof good, matrix, matrix, matrix,
                                    .contracting = {1, {1}, {0}}};
    dotrt_contraction cases[10];
    for (int i = 0; i < COUNT_OF(cases); i++)
        cases[i] = good;

    const char *words[] = {
        "contracting dimensions differ",
        "produces f32[4,4]",
        "the addend is f32[4,5]",
        "need an addend",
        "alpha is complex",
        "cannot be broadcast",
        "contracting.count is 99",
        "but must be one of",
        "lhs: rank 17",
        "an operand is f32, so the result cannot be s32",
    };
    cases[0].lhs = other;
    cases[1].result = other;
    cases[2].addend = &other;
    cases[3].beta = &(dotrt_scalar){2};
    cases[4].alpha = &(dotrt_scalar){0, 1};
    cases[5].bias = &other;
    cases[6].contracting.count = 99;
    cases[7].algorithm = "fastest";
    cases[8].lhs.rank = 17;
    cases[9].result.type = DOTRT_S32;

    for (int i = 0; i < COUNT_OF(cases); i++) {
        dotrt_program *program;
        expect_error(dotrt_program_from_contraction(&cases[i], &program),
                     i == 8 ? DOTRT_UNSUPPORTED : DOTRT_INVALID, words[i]);
        cr_expect_null(program);
    }
}

/* ---- Queries ---- */

/* Takes ownership of the program. */
static dotrt_plan *plan_for_gpu(const char *disabled_passes, dotrt_program *program) {
    dotrt_plan_options options = {sizeof options, "cuda", .disable_passes = disabled_passes};
    dotrt_plan *plan;

    ASSERT_OK(dotrt_plan_create(program, NULL, &options, &plan));
    dotrt_program_release(program);
    return plan;
}

static void expect_access(const dotrt_plan *plan, dotrt_matrix matrix, dotrt_place place, int port,
                          size_t bytes) {
    dotrt_access access = {.size = sizeof access};
    ASSERT_OK(dotrt_plan_access(plan, 0, (size_t)matrix.access, &access));

    cr_expect(access.place == place && access.port == port && access.type == DOTRT_BF16);
    cr_expect(access.offset == 0 && access.bytes == bytes, "it has %zu bytes", access.bytes);
    cr_expect_eq(access.writes, place == DOTRT_IN_RESULT);
}

Test(queries, a_narrow_column_major_update_is_one_gemm) {
    dotrt_shape result = {DOTRT_BF16, 2, {64, 32}, {1, 72}};
    dotrt_plan *plan = plan_for_gpu("products", contract((dotrt_contraction){
                                                    .lhs = shape("bf16[64,128]"),
                                                    .rhs = shape("bf16[128,32]{0,1}"),
                                                    .result = result,
                                                    .contracting = rows_by_columns,
                                                    .alpha = &(dotrt_scalar){0.1},
                                                    .beta = &(dotrt_scalar){2},
                                                    .addend = &result,
                                                }));
    dotrt_thunk thunk = {.size = sizeof thunk};

    cr_assert_eq(dotrt_plan_thunk_count(plan), 1);
    ASSERT_OK(dotrt_plan_thunk(plan, 0, &thunk));

    cr_expect_str_eq(thunk.kind, "gemm");
    cr_expect_str_eq(thunk.solver, "cublaslt");
    cr_expect(thunk.m == 64 && thunk.n == 32 && thunk.k == 128 && thunk.batch == 1);
    cr_expect(thunk.alpha.real == 0.1f && thunk.beta.real == 2 && thunk.accumulator == DOTRT_F32);
    cr_expect(thunk.a.op == 'T' && thunk.a.ld == 128 && thunk.b.op == 'N' && thunk.b.ld == 128);
    cr_expect(thunk.c.ld == 72 && thunk.d.ld == 72 && thunk.access_count == 4);

    expect_access(plan, thunk.a, DOTRT_IN_PARAMETER, 0, (size_t)2 * 64 * 128);
    expect_access(plan, thunk.c, DOTRT_IN_PARAMETER, 2, (size_t)2 * (31 * 72 + 64));
    expect_access(plan, thunk.d, DOTRT_IN_RESULT, 0, (size_t)2 * (31 * 72 + 64));

    expect_error(dotrt_plan_thunk(plan, 1, &thunk), DOTRT_INVALID, "no thunk 1: the plan has 1");
    expect_error(dotrt_plan_access(plan, 0, 4, &(dotrt_access){sizeof(dotrt_access)}),
                 DOTRT_INVALID, "no access 4");
    expect_error(dotrt_plan_thunk(plan, 0, &(dotrt_thunk){0}), DOTRT_INVALID, "dotrt_thunk.size");
    dotrt_plan_release(plan);
}

Test(queries, narrow_residuals_and_fp8_products_are_one_gemm) {
    dotrt_shape result = shape("bf16[512,128]");

    for (int i = 0; i < 4; i++) {
        dotrt_plan *plan = plan_for_gpu(
            "products", contract((dotrt_contraction){
                            .lhs = shape(i < 2 ? "bf16[512,256]" : "f8e4m3fn[512,256]"),
                            .rhs = shape(i < 2 ? "bf16[256,128]" : "f8e4m3fn[256,128]{0,1}"),
                            .result = result,
                            .contracting = rows_by_columns,
                            .addend = i == 2 ? NULL : &result,
                            .flags = i == 1 ? DOTRT_IN_PLACE : 0,
                        }));
        cr_expect_eq(dotrt_plan_thunk_count(plan), 1);
        dotrt_plan_release(plan);
    }
}

Test(queries, padding_reaches_the_ports_beyond_an_epilogue) {
    dotrt_shape bias = shape("bf16[50257]"), preferred;
    dotrt_plan *plan = plan_for_gpu("products", contract((dotrt_contraction){
                                                    .lhs = shape("bf16[512,768]"),
                                                    .rhs = shape("bf16[768,50257]"),
                                                    .result = shape("bf16[512,50257]"),
                                                    .contracting = rows_by_columns,
                                                    .bias = &bias,
                                                    .activation = DOTRT_GELU,
                                                }));
    static const char *const expected[] = {"bf16[512,768]", "bf16[768,50264]", "bf16[50264]",
                                           "bf16[512,50264]"};

    for (size_t i = 0; i < 4; i++) {
        ASSERT_OK(dotrt_plan_preferred_shape(plan, i < 3 ? DOTRT_PARAMETERS : DOTRT_RESULTS, i % 3,
                                             &preferred));
        cr_expect_str_eq(shape_text(&preferred).string, expected[i]);
    }
    dotrt_plan_release(plan);
}

/* Expects these preferred layouts, and that following them leaves a single GEMM with no further
 * preference. */
static void expect_preferences(dotrt_contraction given, const char *const expected[3]) {
    for (int round = 0; round < 2; round++) {
        dotrt_plan *plan = plan_for_gpu(NULL, contract(given));
        dotrt_shape *shapes[] = {&given.lhs, &given.rhs, &given.result};

        for (size_t i = 0; i < 3; i++) {
            ASSERT_OK(dotrt_plan_preferred_shape(plan, i < 2 ? DOTRT_PARAMETERS : DOTRT_RESULTS,
                                                 i % 2, shapes[i]));
            cr_expect_str_eq(shape_text(shapes[i]).string, expected[i]);
        }

        cr_expect(round == 0 || dotrt_plan_thunk_count(plan) == 1);
        dotrt_plan_release(plan);
    }
}

Test(queries, preferred_shapes_need_no_copy) {
    dotrt_contraction given = {.contracting = rows_by_columns};
    static const char *const cases[][6] = {
        {"s8[512,256]", "s8[256,128]", "s32[512,128]", "s8[512,256]", "s8[256,128]{0,1}",
         "s32[512,128]"},
        {"bf16[2048,768]", "bf16[768,50257]", "bf16[2048,50257]", "bf16[2048,768]",
         "bf16[768,50264]", "bf16[2048,50264]"},
        {"f16[9,17]", "f16[17,16]", "f16[9,16]", "f16[9,24]", "f16[24,16]", "f16[9,16]"},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        given.lhs = shape(cases[i][0]);
        given.rhs = shape(cases[i][1]);
        given.result = shape(cases[i][2]);
        expect_preferences(given, &cases[i][3]);
    }

    /* With the batch innermost, no matrix has a contiguous row or column. */
    given = (dotrt_contraction){.lhs = shape("f32[64,32,100]"),
                                .rhs = shape("f32[100,32,64]"),
                                .result = shape("f32[100,64,64]"),
                                .batch = {1, {2}, {0}},
                                .contracting = {1, {1}, {1}}};
    expect_preferences(
        given, (const char *[]){"f32[64,32,100]{1,0,2}", "f32[100,32,64]", "f32[100,64,64]"});
}
