/* Programs that are long, wide, of high rank, or oddly named. */
#include "tests/support/harness.h"

#include <string.h>

#include "ir/expand/expand.h"
#include "tests/support/guard.h"

typedef int program_writer(struct emitter *to, int x);

static dotrt_error *write_program(dotrt_program *program, const char *name, const char *shape_text,
                                  program_writer *write) {
    GUARD_ALLOCATIONS();
    struct emitter to = {program, .name = name};
    dotrt_shape shape;
    TRY(dotrt_shape_parse(shape_text, &shape));

    int result = write(&to, emit(&to, (struct request){OP_PARAMETER, name, .shape = &shape}));
    TRY(to.error);
    return program_add_result(program, result, NULL, -1);
}

/* `write` gets the one parameter, and returns the one result. */
static dotrt_program *build(const char *name, const char *shape, program_writer *write) {
    dotrt_program *program;
    ASSERT_OK(program_create(name, &program));
    ASSERT_OK(write_program(program, name, shape, write));
    return program;
}

static int many_transposes(struct emitter *to, int x) {
    for (int i = 0; i < 50001; i++)
        x = emit_transpose(to, x, (int64_t[]){1, 0});
    return x;
}

static int many_diamonds(struct emitter *to, int x) {
    for (int i = 0; i < 1000; i++)
        x = emit_binary(to, OP_XOR, emit_binary(to, OP_MULTIPLY, x, x), emit_unary(to, OP_NOT, x));
    return x;
}

static int many_terms(struct emitter *to, int x) {
    int sum = -1;
    for (int64_t i = 0; i < 100; i++) {
        int term = emit(to, (struct request){OP_SLICE, NULL, &x, 1,
                                             .attributes.slice = {(int64_t[]){i, i + 8, 1}, 3}});
        sum = sum < 0 ? term : emit_binary(to, OP_ADD, sum, term);
    }
    return sum;
}

static int many_reductions(struct emitter *to, int x) {
    const dotrt_shape *shape = program_shape(to->program, x);

    for (int i = 0; i < 30; i++) {
        int total = emit_sum(to, x, (struct int_list){(int64_t[]){1}, 1});
        int spread = emit(to, (struct request){OP_BROADCAST, NULL, &total, 1, shape,
                                               .attributes.dimensions = {(int64_t[]){0}, 1}});
        x = emit_binary(to, OP_SUBTRACT, x, spread);
    }
    return x;
}

static int many_operands(struct emitter *to, int x) {
    int operands[2000];
    for (int i = 0; i < COUNT_OF(operands); i++)
        operands[i] = x;
    return emit(to, (struct request){OP_CONCATENATE, NULL, operands, COUNT_OF(operands),
                                     .attributes.dimensions = {(int64_t[]){0}, 1}});
}

static int dot_of_highest_rank(struct emitter *to, int x) {
    struct attributes numbers = {
        .lhs_contracting_dims = {(int64_t[]){0, 2, 4, 6, 8, 10, 12, 14}, 8},
        .rhs_contracting_dims = {(int64_t[]){15, 1, 13, 3, 11, 5, 9, 7}, 8},
    };
    return emit(to, (struct request){OP_DOT, NULL, (int[]){x, x}, 2, .attributes = numbers});
}

DEVICE_TEST(scale, programs_past_the_size_of_one_kernel) {
    check_program(device, build("x", "f32[3,4]", many_transposes));
    check_program(device, build("x", "s32[5]", many_diamonds));
    check_program(device, build("x", "f32[108]", many_terms));
    check_program(device, build("x", "s32[3,40]", many_reductions));
    check_program(device, build("x", "s8[3]", many_operands));
    check_program(device, build("x", "f32[2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2]", dot_of_highest_rank));
}

static int dot_and_elementwise(struct emitter *to, int x) {
    struct int_list first = {(int64_t[]){0}, 1};
    int product = emit(to, (struct request){OP_DOT, NULL, (int[]){x, x}, 2,
                                            .attributes = {.lhs_contracting_dims = first,
                                                           .rhs_contracting_dims = first}});
    return many_reductions(to, emit_unary(to, OP_TANH, product));
}

Test(scale, names_never_reach_a_kernel) {
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};
    ASSERT_OK(add_kernels(
        &module, build("planted */ }; #error \"name\"", "f64[512,1024]", dot_and_elementwise), 90));

    const char *source = kernel_module_source(&module, 0, 1);
    cr_expect(strstr(source, "op_tanh") && strstr(source, "contraction<problem>"));
    cr_expect_null(strstr(source, "planted"));
    arena_release(&arena);
}

static int sum_of_rows(struct emitter *to, int x) {
    return emit_sum(to, x, (struct int_list){(int64_t[]){0}, 1});
}

static int inner_product(struct emitter *to, int x) {
    struct attributes numbers = {.lhs_contracting_dims = {(int64_t[]){0}, 1},
                                 .rhs_contracting_dims = {(int64_t[]){0}, 1}};
    return emit(to, (struct request){OP_DOT, NULL, (int[]){x, x}, 2, .attributes = numbers});
}

DEVICE_TEST(scale, long_sums_of_prime_length) {
    check_program(device, build("x", "f32[1000003]", sum_of_rows));
    check_program(device, build("x", "bf16[100003,5]", sum_of_rows));
    check_program(device, build("x", "s64[100003,2]", inner_product));
}

static int count_rows(struct emitter *to, int x) {
    dotrt_shape shape;
    to->error = error_first(to->error, dotrt_shape_parse("f32[17000000,8]", &shape));
    return sum_of_rows(to,
                       emit(to, (struct request){OP_BROADCAST, NULL, &x, 1, &shape,
                                                 .attributes.dimensions = {(int64_t[]){1}, 1}}));
}

/* One chain of f32 additions would stop at 2^24. */
DEVICE_TEST(scale, a_long_sum_keeps_growing) {
    struct trial trial = begin_trial(device, build("x", "f32[8]", count_rows));
    fill_parameter(&trial, 0, 1);
    run_trial(&trial);

    for (int i = 0; i < 8; i++)
        cr_expect_float_eq(element_of(&trial, DOTRT_RESULTS, 0, i), 17e6, 100);
    trial_release(&trial);
}

/* Written in place, the result would take 16 axes, and the sum 10 more. */
DEVICE_TEST(scale, a_dot_with_more_axes_than_a_nest_has) {
    check_program(
        device,
        parse(
            "a = f32[256,2,2,2,2,2,2,2,2,2,2] parameter(0)\n"
            "d = f32[256,256] dot(a, a), lhs_contracting_dims={1,2,3,4,5,6,7,8,9,10}, "
            "rhs_contracting_dims={1,2,3,4,5,6,7,8,9,10}\n"
            "ROOT r = f32[2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2]{0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15} "
            "reshape(d)"));
}
