/* A field that the caller leaves at zero must give a sensible default or an error, and never wrong
 * values. */
#include "tests/support/harness.h"

static const dotrt_shape matrix = {DOTRT_F32, 2, {2, 2}, {2, 1}};

static void expect_refused_in_each_place(dotrt_shape shape, const char *words) {
    for (int place = 0; place < 6; place++) {
        dotrt_shape shapes[] = {matrix, matrix, matrix, matrix, matrix, matrix};
        shapes[place] = shape;

        dotrt_contraction product = {sizeof product,
                                     shapes[0],
                                     shapes[1],
                                     shapes[2],
                                     .contracting = {1, {1}, {0}},
                                     .addend = &shapes[3],
                                     .bias = &shapes[4],
                                     .auxiliary = &shapes[5]};
        dotrt_program *program;
        expect_error(dotrt_program_from_contraction(&product, &program), DOTRT_INVALID, words);
    }

    dotrt_builder *builder;
    dotrt_instruction parameter = {sizeof parameter, "parameter", .shape = &shape};
    ASSERT_OK(dotrt_builder_create("zeroed", &builder));
    expect_error(dotrt_builder_add(builder, &parameter, &(dotrt_value){0}), DOTRT_INVALID, words);
    dotrt_builder_release(builder);
}

Test(zeroed_fields, a_shape_needs_its_type_its_strides_and_its_rank) {
    expect_refused_in_each_place((dotrt_shape){.rank = 2, {2, 2}, {2, 1}}, "its type is not set");
    expect_refused_in_each_place((dotrt_shape){DOTRT_F32, 2, {2, 2}}, "all its strides are 0");
    expect_refused_in_each_place((dotrt_shape){DOTRT_F32, .dims = {2, 2}, .strides = {2, 1}},
                                 "its rank is 0");
}

static dotrt_call gemm(void) {
    dotrt_operand operand = {DOTRT_F32, .ld = 2};
    return (dotrt_call){sizeof(dotrt_call), DOTRT_GEMM,   .m = 2,      .n = 2, .k = 2,
                        .a = operand,       .b = operand, .c = operand};
}

Test(zeroed_fields, a_batch_needs_a_stride) {
    dotrt_call call = gemm();
    dotrt_program *program;

    call.flags = DOTRT_BATCH;
    call.batch = 3;
    expect_error(dotrt_program_from_call(&call, &program), DOTRT_INVALID,
                 "no operand has a stride");

    call.a.stride = call.b.stride = 4;
    expect_error(dotrt_program_from_call(&call, &program), DOTRT_INVALID, "c has no stride");
}

Test(zeroed_fields, an_operand_needs_its_type) {
    for (int i = 0; i < 3; i++) {
        dotrt_call call = gemm();
        dotrt_operand *operands[] = {&call.a, &call.b, &call.c};
        dotrt_program *program;

        operands[i]->type = 0;
        expect_error(dotrt_program_from_call(&call, &program), DOTRT_INVALID, "type is not set");
    }
}
