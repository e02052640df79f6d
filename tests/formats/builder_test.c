#include "tests/formats/support.h"

static const dotrt_shape matrix = {DOTRT_F32, 2, {2, 3}, {3, 1}};
static const dotrt_shape scalar = {DOTRT_F32};

static dotrt_value add(dotrt_builder *builder, dotrt_instruction instruction) {
    dotrt_value value;
    instruction.size = sizeof instruction;
    ASSERT_OK(dotrt_builder_add(builder, &instruction, &value));
    return value;
}

static dotrt_program *finish(dotrt_builder *builder) {
    dotrt_program *program;
    ASSERT_OK(dotrt_builder_finish(builder, &program));
    dotrt_builder_release(builder);
    return program;
}

Test(builder, builds_what_the_text_says) {
    dotrt_builder *builder;
    ASSERT_OK(dotrt_builder_create("built", &builder));

    float start = 2.5f;
    dotrt_value x = add(builder, (dotrt_instruction){.op = "parameter", "x", .shape = &matrix});
    dotrt_value c =
        add(builder, (dotrt_instruction){.op = "constant", .shape = &scalar, .literal = &start});
    start = 0;

    dotrt_value d =
        add(builder, (dotrt_instruction){.op = "dot",
                                         "d",
                                         (dotrt_value[]){x, x},
                                         2,
                                         .attributes =
                                             "lhs_contracting_dims={0}, rhs_contracting_dims={0}"});
    dotrt_value e = add(
        builder,
        (dotrt_instruction){
            .op = "einsum", "e", (dotrt_value[]){x, d}, 2, .attributes = "equation=\"ij,jk->ik\""});
    dotrt_value r =
        add(builder, (dotrt_instruction){.op = "reduce",
                                         "r",
                                         (dotrt_value[]){e, c},
                                         2,
                                         .attributes = "dimensions={1}, to_apply=minimum"});

    ASSERT_OK(dotrt_builder_result(builder, r, NULL, -1));
    ASSERT_OK(dotrt_builder_result(builder, e, &(dotrt_shape){DOTRT_F32, 2, {2, 3}, {1, 2}}, 0));

    dotrt_program *built = finish(builder);
    dotrt_program *read =
        parse("HloModule built, input_output_alias={ {1}: 0 }\n"
              "min { a = f32[] parameter(0) b = f32[] parameter(1) m = minimum(a, b) }\n"
              "main { x = f32[2,3] parameter(0)\n c = f32[] constant(2.5)\n"
              "  d = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n"
              "  e = einsum(x, d), equation=\"ij,jk->ik\"\n"
              "  r = reduce(e, c), dimensions={1}, to_apply=min\n"
              "  t = (f32[2], f32[2,3]{0,1}) tuple(r, e) }");

    expect_same_program(built, read);
    dotrt_program_release(built);
    dotrt_program_release(read);
}

Test(builder, goes_on_after_a_refusal) {
    static const dotrt_value first = 0, missing = 7;
    static const struct {
        dotrt_instruction instruction;
        dotrt_code code;
        const char *message;
    } cases[] = {
        {{.op = NULL}, DOTRT_INVALID, "op is NULL"},
        {{.op = "negat", "y"}, DOTRT_INVALID, "instruction 'y': there is no operation 'negat'"},
        {{.op = "tuple"}, DOTRT_UNSUPPORTED, "only in the text formats"},
        {{.op = "negate", .operand_count = 1}, DOTRT_INVALID, "operands is NULL"},
        {{.op = "negate", "y", &missing, 1}, DOTRT_INVALID, "there is no value 7"},
        {{.op = "negate", "y", &first, 1, .literal = ""}, DOTRT_INVALID, "takes no literal"},
        {{.op = "reverse", "y", &first, 1}, DOTRT_INVALID, "needs the attribute dimensions"},
        {{.op = "reverse", "y", &first, 1, .attributes = "dimensions={0} x"}, DOTRT_INVALID, "'x'"},
        {{.op = "reduce", .attributes = "to_apply=sum"}, DOTRT_INVALID, "one of add, multiply"},
        {{.op = "constant", .shape = &scalar}, DOTRT_INVALID, "has no literal"},
        {{.op = "constant", .literal = ""}, DOTRT_INVALID, "needs a shape"},
    };

    dotrt_builder *builder;
    ASSERT_OK(dotrt_builder_create(NULL, &builder));
    add(builder, (dotrt_instruction){.op = "parameter", .shape = &matrix});

    for (int i = 0; i < COUNT_OF(cases); i++) {
        dotrt_instruction instruction = cases[i].instruction;
        dotrt_value value;
        instruction.size = sizeof instruction;
        expect_error(dotrt_builder_add(builder, &instruction, &value), cases[i].code,
                     cases[i].message);
        cr_expect_eq(value, -1);
    }

    dotrt_program *program;
    expect_error(dotrt_builder_finish(builder, &program), DOTRT_INVALID, "no results");
    ASSERT_OK(dotrt_builder_result(builder, first, NULL, -1));
    ASSERT_OK(dotrt_builder_finish(builder, &program));
    expect_error(dotrt_builder_result(builder, first, NULL, -1), DOTRT_INVALID, "is finished");

    dotrt_builder_release(builder);
    cr_expect_eq(program->instructions.count, 1);
    dotrt_program_release(program);
}

Test(builder, refuses_names_that_cannot_be_printed) {
    static const char *const names[] = {"\xe9", "\xc0\x80", "\xed\xa0\x80", "\xf8\x90\x80\x80",
                                        "a\nb", "\x7f",     "\xc2\x9b"};

    for (int i = 0; i < COUNT_OF(names); i++) {
        dotrt_builder *builder;
        expect_error(dotrt_builder_create(names[i], &builder), DOTRT_INVALID, "UTF-8");
        ASSERT_OK(dotrt_builder_create("caf\xc3\xa9", &builder));

        dotrt_instruction parameter = {sizeof parameter, "parameter", names[i], .shape = &scalar};
        dotrt_value value;
        expect_error(dotrt_builder_add(builder, &parameter, &value), DOTRT_INVALID, "UTF-8");
        dotrt_builder_release(builder);
    }
}
