/* Batch norm is compared with its definition, and its gradient with finite differences. The array
 * is [rows, FEATURES, COLUMNS]. The parameters are batch-norm-training's operands, followed by the
 * output's gradient. */
#include <math.h>

#include "tests/formats/running.h"

enum {
    ROWS = 4,
    FEATURES = 3,
    COLUMNS = 2,
    ELEMENTS = ROWS * FEATURES * COLUMNS,
};

enum {
    ARRAY,
    SCALE,
    OFFSET,
    GRADIENT,
    PARAMETER_COUNT,
};

static const double epsilon = 0.25;

#define PARAMETERS(rows)                                                                           \
    "x = f32[" rows ",3,2] parameter(0)\n"                                                         \
    "scale = f32[3] parameter(1)\noffset = f32[3] parameter(2)\n"                                  \
    "g = f32[" rows ",3,2] parameter(3)\n"

#define TRAINING "t = batch-norm-training(x, scale, offset), epsilon=0.25, feature_index=1\n"

#define STATISTICS                                                                                 \
    TRAINING "mean = get-tuple-element(t), index=1\nvariance = get-tuple-element(t), index=2\n"

#define GRAD                                                                                       \
    STATISTICS "y = batch-norm-grad(x, scale, mean, variance, g), epsilon=0.25, feature_index=1"

struct inputs {
    int count; /* of the array's elements */
    double values[PARAMETER_COUNT][ELEMENTS];
};

static double element(int parameter, int position) {
    return (position * 7 + parameter * 5) % 11 / 2.0 - 2;
}

static struct inputs inputs_of(const struct run *run) {
    struct inputs inputs = {(run->size.name ? (int)run->size.value : ROWS) * FEATURES * COLUMNS};
    for (int i = 0; i < PARAMETER_COUNT * ELEMENTS; i++)
        inputs.values[i / ELEMENTS][i % ELEMENTS] = element(i / ELEMENTS, i % ELEMENTS);
    return inputs;
}

static struct results train(const struct inputs *inputs) {
    struct results results = {3, {inputs->count, FEATURES, FEATURES}};
    const double *x = inputs->values[ARRAY], share = (double)FEATURES / inputs->count;
    double *mean = results.elements[1], *variance = results.elements[2];

    for (int i = 0; i < inputs->count; i++)
        mean[i / COLUMNS % FEATURES] += share * x[i];
    for (int i = 0; i < inputs->count; i++)
        variance[i / COLUMNS % FEATURES] += share * pow(x[i] - mean[i / COLUMNS % FEATURES], 2);

    for (int i = 0; i < inputs->count; i++) {
        int f = i / COLUMNS % FEATURES;
        results.elements[0][i] =
            (x[i] - mean[f]) / sqrt(variance[f] + epsilon) * inputs->values[SCALE][f] +
            inputs->values[OFFSET][f];
    }
    return results;
}

static double loss(struct inputs inputs, int parameter, int position, double step) {
    inputs.values[parameter][position] += step;
    struct results results = train(&inputs);

    double sum = 0;
    for (int i = 0; i < inputs.count; i++)
        sum += results.elements[0][i] * inputs.values[GRADIENT][i];
    return sum;
}

static void expect_close(const struct results *actual, const struct results *expected) {
    cr_assert_eq(actual->count, expected->count);

    for (int i = 0; i < actual->count; i++) {
        cr_assert_eq(actual->sizes[i], expected->sizes[i]);
        for (int at = 0; at < actual->sizes[i]; at++)
            cr_expect_float_eq(actual->elements[i][at], expected->elements[i][at], 1e-5,
                               "result %d has %g at %d, not %g", i, actual->elements[i][at], at,
                               expected->elements[i][at]);
    }
}

static void judge_training(const struct run *run, const struct results *results) {
    struct inputs inputs = inputs_of(run);
    struct results expected = train(&inputs);
    expect_close(results, &expected);
}

static void judge_inference(const struct run *run, const struct results *results) {
    struct inputs inputs = inputs_of(run);
    struct results expected = train(&inputs);
    expected.count = 1;
    expect_close(results, &expected);
}

static void judge_gradient(const struct run *run, const struct results *results) {
    const double step = 1e-5;
    struct inputs inputs = inputs_of(run);
    struct results expected = {3, {inputs.count, FEATURES, FEATURES}};

    for (int i = 0; i < expected.count; i++) {
        for (int at = 0; at < expected.sizes[i]; at++)
            expected.elements[i][at] =
                (loss(inputs, i, at, step) - loss(inputs, i, at, -step)) / (2 * step);
    }
    expect_close(results, &expected);
}

Test(batch_norm, training) {
    run_everywhere(&(struct run){PARAMETERS("4") TRAINING, {0}, element, .judge = judge_training});
}

Test(batch_norm, gradient) {
    run_everywhere(&(struct run){PARAMETERS("4") GRAD, {0}, element, .judge = judge_gradient});
}

Test(batch_norm, follows_a_named_dimension) {
    for (int64_t rows = 1; rows <= ROWS; rows++) {
        run_everywhere(&(struct run){
            PARAMETERS("n<=4") TRAINING, {"n", rows}, element, .judge = judge_training});
        run_everywhere(
            &(struct run){PARAMETERS("n<=4") GRAD, {"n", rows}, element, .judge = judge_gradient});
    }
}

Test(batch_norm, inference_in_stablehlo) {
    const char *text =
        "func.func @main(%x: tensor<4x3x2xf32>, %s: tensor<3xf32>, %o: tensor<3xf32>)\n"
        "  -> tensor<4x3x2xf32> {\n"
        "%t:3 = \"stablehlo.batch_norm_training\"(%x, %s, %o)\n"
        "  <{epsilon = 1.0 : f32, feature_index = 1 : i64}>\n"
        "  : (tensor<4x3x2xf32>, tensor<3xf32>, tensor<3xf32>)\n"
        "  -> (tensor<4x3x2xf32>, tensor<3xf32>, tensor<3xf32>)\n"
        "%y = \"stablehlo.batch_norm_inference\"(%x, %s, %o, %t#1, %t#2)\n"
        "  <{epsilon = 0x3E800000 : f32, feature_index = 1 : i64}> : (tensor<4x3x2xf32>,\n"
        "  tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<4x3x2xf32>\n"
        "return %y : tensor<4x3x2xf32> }";

    run_everywhere(&(struct run){text, {0}, element, .judge = judge_inference});
}
