#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "tests/data/support.h"

enum {
    SAMPLES = 20001
};

static double moment(const dotrt_arrays *arrays, int index, double centre, int power) {
    int64_t count = shape_elements(&arrays_port(arrays, index)->shape);
    double sum = 0;

    for (int64_t i = 0; i < count; i++)
        sum += pow(value_at(arrays, index, i) - centre, power);
    return sum / (double)count;
}

static void expect_spread(const dotrt_arrays *arrays, int index, double mean, double deviation) {
    const char *type = type_name(arrays_port(arrays, index)->shape.type);
    double found_mean = moment(arrays, index, 0, 1);
    double found_deviation = sqrt(moment(arrays, index, mean, 2));

    cr_expect_float_eq(found_mean, mean, 0.1 * deviation, "%s array %d has the mean %g", type,
                       index, found_mean);
    cr_expect_float_eq(found_deviation, deviation, 0.05 * deviation,
                       "%s array %d has the deviation %g, not %g", type, index, found_deviation,
                       deviation);
}

static dotrt_arrays *randomized(dotrt_arrays *arrays, uint64_t seed, double scale) {
    expect_success(dotrt_arrays_randomize(arrays, seed, scale));
    return arrays;
}

static dotrt_arrays *random_pair(dotrt_type type, uint64_t seed, double scale) {
    return randomized(two_arrays(vector_of(type, SAMPLES), vector_of(type, SAMPLES)), seed, scale);
}

Test(randomize, scales_the_floating_parameters_after_the_first) {
    for (int type = DOTRT_F8E4M3FN; type <= DOTRT_C128; type++) {
        if (type == DOTRT_F8E8M0FNU)
            continue;

        dotrt_arrays *arrays = random_pair(type, 1, 0.25);
        double part = type_kind(type) == KIND_COMPLEX ? M_SQRT1_2 : 1;
        expect_spread(arrays, 0, 0, part);
        expect_spread(arrays, 1, 0, 0.25 * part);
        cr_expect_float_eq(moment(arrays, 0, 0, 4) / pow(part, 4), 3, 0.3, "it is not normal");
        dotrt_arrays_release(arrays);
    }
}

Test(randomize, spreads_integers_by_their_type) {
    static const struct {
        dotrt_type type;
        double mean, deviation;
    } cases[] = {
        {DOTRT_PRED, 0.5, 0.5}, {DOTRT_S4, 0, 2.5},  {DOTRT_U4, 8, 2.5},  {DOTRT_S8, 0, 30},
        {DOTRT_U8, 128, 30},    {DOTRT_S16, 0, 300}, {DOTRT_S64, 0, 300}, {DOTRT_U32, 1280, 300},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        dotrt_arrays *arrays = random_pair(cases[i].type, 1, 0.01);
        expect_spread(arrays, 1, cases[i].mean, cases[i].deviation);
        dotrt_arrays_release(arrays);
    }
}

Test(randomize, stays_finite_at_any_scale) {
    for (int type = DOTRT_F8E4M3FN; type <= DOTRT_C128; type++) {
        dotrt_arrays *arrays = random_pair(type, 1, 1e308);
        int finite = 0;
        for (int i = 0; i < SAMPLES; i++)
            finite += isfinite(value_at(arrays, 1, i)) != 0;

        cr_expect_eq(finite, SAMPLES, "%s overflows", type_name(type));
        dotrt_arrays_release(arrays);
    }
}

Test(randomize, depends_only_on_the_seed_and_the_position) {
    size_t bytes = SAMPLES * sizeof(uint16_t);
    dotrt_arrays *arrays = random_pair(DOTRT_BF16, 1, 1);
    dotrt_arrays *reseeded = random_pair(DOTRT_BF16, 2, 1);
    dotrt_arrays *resized =
        randomized(two_arrays(vector_of(DOTRT_F64, 3), vector_of(DOTRT_BF16, SAMPLES)), 1, 1);

    cr_expect_eq(memcmp(arrays->data[1], resized->data[1], bytes), 0);
    cr_expect_neq(memcmp(arrays->data[1], reseeded->data[1], bytes), 0);

    double products = 0;
    for (int i = 0; i < SAMPLES; i++)
        products += value_at(arrays, 0, i) * value_at(arrays, 1, i);
    cr_expect_lt(fabs(products / SAMPLES), 0.03, "the parameters are correlated");

    dotrt_arrays_release(arrays);
    dotrt_arrays_release(reseeded);
    dotrt_arrays_release(resized);
}

Test(randomize, uses_every_mantissa_bit_of_the_wide_types) {
    for (int type = DOTRT_F32; type <= DOTRT_F64; type++) {
        dotrt_arrays *arrays = random_pair(type, 1, 1);

        for (int bit = 0; bit < type_table[type].mantissa_bits; bit++) {
            double ones = 0;
            for (int i = 0; i < SAMPLES; i++)
                ones += (double)(float_encode(type, value_at(arrays, 0, i)) >> bit & 1);
            cr_expect_float_eq(ones / SAMPLES, 0.5, 0.1, "bit %d of %s", bit, type_name(type));
        }
        dotrt_arrays_release(arrays);
    }
}

Test(randomize, refuses_a_bad_scale) {
    dotrt_arrays *arrays = one_array(vector_of(DOTRT_F32, 1));
    expect_failure(dotrt_arrays_randomize(arrays, 1, -2), DOTRT_INVALID, "the scale is -2");
    expect_failure(dotrt_arrays_randomize(arrays, 1, NAN), DOTRT_INVALID, "must be finite");
    dotrt_arrays_release(arrays);
}

/* ---- The automatic scales -------------------------------------------------------------------- */

static int add_square(dotrt_program *program, dotrt_type type) {
    return add_parameter(program, NULL, matrix_of(type, 100, 100));
}

static int add_binary(dotrt_program *program, enum op op, int lhs, int rhs) {
    return add_instruction(program, (struct request){op, NULL, (int[]){lhs, rhs}, 2});
}

static int add_convert(dotrt_program *program, int value, dotrt_type type) {
    dotrt_shape shape = *program_shape(program, value);
    shape.type = type;
    return add_instruction(program, (struct request){OP_CONVERT, NULL, &value, 1, &shape});
}

static int add_matmul(dotrt_program *program, int lhs, int rhs, dotrt_type type) {
    dotrt_shape shape = matrix_of(type, 100, 100);
    struct attributes dims = {.lhs_contracting_dims = {(int64_t[]){1}, 1},
                              .rhs_contracting_dims = {(int64_t[]){0}, 1}};
    return add_instruction(program,
                           (struct request){OP_DOT, NULL, (int[]){lhs, rhs}, 2, &shape, dims});
}

Test(scales, follow_the_growth_of_a_residual_stream) {
    dotrt_program *program = new_program();
    int x = add_square(program, DOTRT_F16);

    for (int layer = 0; layer < 20; layer++) {
        int weights = add_convert(program, add_square(program, DOTRT_F32), DOTRT_F16);
        x = add_binary(program, OP_ADD, x, add_matmul(program, x, weights, DOTRT_F16));
    }

    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0);
    expect_spread(arrays, 0, 0, 1);
    for (int layer = 1; layer <= 20; layer++)
        expect_spread(arrays, layer, 0, 0.1 / sqrt(layer));
    dotrt_arrays_release(arrays);
}

Test(scales, go_to_the_weight_of_a_recurrence) {
    dotrt_program *program = new_program();
    int weights = add_square(program, DOTRT_F32);
    int state = add_square(program, DOTRT_F32);
    for (int step = 0; step < 3; step++)
        state = add_matmul(program, weights, state, DOTRT_F32);

    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0);
    expect_spread(arrays, 0, 0, 0.1);
    expect_spread(arrays, 1, 0, 1);
    dotrt_arrays_release(arrays);
}

Test(scales, go_to_the_scale_of_a_quantized_weight) {
    dotrt_program *program = new_program();
    int x = add_square(program, DOTRT_F32);
    int integers = add_convert(program, add_square(program, DOTRT_S8), DOTRT_F32);
    int weights = add_binary(program, OP_MULTIPLY, integers, add_square(program, DOTRT_F32));
    add_matmul(program, x, weights, DOTRT_F32);

    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0);
    expect_spread(arrays, 1, 0, 30);
    expect_spread(arrays, 2, 0, 0.1 / 30);
    dotrt_arrays_release(arrays);
}

Test(scales, are_shared_by_a_product_with_itself) {
    dotrt_program *program = new_program();
    int x = add_square(program, DOTRT_F32);
    add_matmul(program, x, x, DOTRT_F32);

    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0);
    expect_spread(arrays, 0, 0, sqrt(0.1));
    dotrt_arrays_release(arrays);
}

Test(scales, keep_fp8_normal_where_the_result_allows) {
    dotrt_program *program = new_program();
    int x = add_square(program, DOTRT_F8E4M3FN);
    add_matmul(program, x, add_square(program, DOTRT_F8E4M3FN), DOTRT_BF16);
    add_matmul(program, x, add_square(program, DOTRT_F8E4M3FN), DOTRT_F8E3M4);

    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0);
    expect_spread(arrays, 1, 0, 0.25);
    expect_spread(arrays, 2, 0, 0.1);
    dotrt_arrays_release(arrays);
}

Test(scales, make_a_solve_well_conditioned) {
    dotrt_program *program = new_program();
    int matrix = add_square(program, DOTRT_F32);
    add_binary(program, OP_TRIANGULAR_SOLVE, matrix, add_square(program, DOTRT_F32));

    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0);
    for (int i = 0; i < 100 * 100; i++) {
        double magnitude = fabs(value_at(arrays, 0, i));
        cr_assert(i % 101 == 0 ? magnitude >= 1 : magnitude < 0.2, "element %d", i);
    }
    dotrt_arrays_release(arrays);
}

Test(randomize, group_sizes_partition_the_ragged_dimension) {
    static const char text[] =
        "x = f32[3,1000,4] parameter(0)\n"
        "w = f32[8,4,2] parameter(1)\n"
        "counts = s16[3,8]{0,1} parameter(2)\n"
        "sizes = s32[3,8] convert(counts)\n"
        "y = ragged-dot(x, w, sizes), lhs_contracting_dims={2}, rhs_contracting_dims={1},"
        "    lhs_ragged_dims={1}, rhs_group_dims={0}";
    dotrt_program *program;
    expect_success(dotrt_program_parse(text, strlen(text), "ragged", &program));
    dotrt_arrays *arrays = randomized(parameters_of(program), 1, 0.5);

    for (int row = 0; row < 3; row++) {
        double sum = 0, least = INFINITY, most = 0;
        for (int group = 0; group < 8; group++) {
            double size = value_at(arrays, 2, 8 * row + group);
            sum += size;
            least = fmin(least, size);
            most = fmax(most, size);
        }

        cr_expect_eq(sum, 1000);
        cr_expect(least >= 0 && least < most && most < 500, "from %g to %g", least, most);
    }
    dotrt_arrays_release(arrays);
}
