#include "ir/formats/hlo/writer.h"
#include "tests/formats/support.h"
#include "tests/support/guard.h"

static void expect_round_trip(dotrt_program *program, dotrt_format format) {
    dotrt_program *copy = print_and_parse(program, format);

    expect_same_program(copy, program);
    cr_expect_str_eq(copy->name, program->name);
    dotrt_program_release(copy);
    dotrt_program_release(program);
}

Test(writer, programs_read_back_the_same) {
    static const char solve[] =
        "a = f32[3,3] parameter(0)\n sizes = s32[2] parameter(1)\n w = f32[2,3,4] parameter(2)\n"
        "s = triangular-solve(a, a), lower=true, transpose_a=ADJOINT\n"
        "r = ragged-dot(s, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},"
        "    lhs_ragged_dims={0}, rhs_group_dims={0}, operand_precision={highest,highest}";

    expect_round_trip(load(FIXTURE("version_1.json")), DOTRT_FORMAT_JSON);
    expect_round_trip(load(FIXTURE("features.hlo")), DOTRT_FORMAT_JSON);

    for (int format = DOTRT_FORMAT_JSON; format <= DOTRT_FORMAT_HLO; format++) {
        expect_round_trip(load(FIXTURE("features_pretty.mlir")), format);
        expect_round_trip(parse(solve), format);
    }
}

Test(writer, hlo_uses_only_what_xla_has) {
    dotrt_program *program =
        parse("{\"format\": \"dotrt.program/1\", \"name\": \"m\", \"instructions\": [\n"
              "{\"name\": \"z\", \"op\": \"parameter\", \"shape\": \"c64[2,3]{0,1}\"},\n"
              "{\"name\": \"two\", \"op\": \"constant\", \"shape\": \"c64[2,3]\", \"literal\": [2, "
              "0.5]},\n"
              "{\"name\": \"s\", \"op\": \"square\", \"operands\": [\"two\"]},\n"
              "{\"name\": \"c\", \"op\": \"conj\", \"operands\": [\"z\"]}],\n"
              "\"results\": [{\"name\": \"c\", \"alias\": \"z\"}]}");
    char *text;
    ASSERT_OK(dotrt_program_print(program, DOTRT_FORMAT_HLO, &text));

    cr_expect_str_eq(text, "HloModule %m, input_output_alias={ {}: (0, {}, may-alias) }, "
                           "entry_computation_layout={(c64[2,3]{0,1})->c64[2,3]}\n\n"
                           "ENTRY %main {\n"
                           "  %z = c64[2,3]{0,1} parameter(0)\n"
                           "  %two.scalar = c64[] constant((2, 0.5))\n"
                           "  %two = c64[2,3] broadcast(%two.scalar), dimensions={}\n"
                           "  %s = c64[2,3] multiply(%two, %two)\n"
                           "  %c.real = f32[2,3] real(%z)\n"
                           "  %c.imag = f32[2,3] imag(%z)\n"
                           "  %c.negated = f32[2,3] negate(%c.imag)\n"
                           "  ROOT %c = c64[2,3] complex(%c.real, %c.negated)\n"
                           "}\n");
    dotrt_text_free(text);
    dotrt_program_release(program);
}

Test(writer, json_keeps_any_name_and_hlo_sanitizes_names) {
    dotrt_program *program =
        parse("{\"format\": \"dotrt.program/1\", \"results\": [\"a_b\"], \"instructions\": ["
              "{\"name\": \"a b\", \"op\": \"parameter\", \"shape\": \"f32[]\"},"
              "{\"name\": \"1\\u00e9\\\"\\\\\", \"op\": \"abs\", \"operands\": [\"a b\"]},"
              "{\"name\": \"a_b\", \"op\": \"negate\", \"operands\": [\"1\\u00e9\\\"\\\\\"]}]}");
    dotrt_program *json = print_and_parse(program, DOTRT_FORMAT_JSON);
    dotrt_program *hlo = print_and_parse(program, DOTRT_FORMAT_HLO);

    expect_instruction(json, "1\xc3\xa9\"\\", OP_ABS, "a b", "f32[]");
    expect_instruction(hlo, "v1____", OP_ABS, "a b", "f32[]");
    expect_instruction(hlo, "a_b", OP_NEGATE, "v1____", "f32[]");

    dotrt_program_release(program);
    dotrt_program_release(json);
    dotrt_program_release(hlo);
}

Test(writer, hlo_avoids_what_xla_reserves) {
    dotrt_program *program = parse("%f32 = f32[] parameter(0)\n __x = pad(%f32, %f32)");
    dotrt_program *hlo = print_and_parse(program, DOTRT_FORMAT_HLO);

    expect_instruction(hlo, "v__x", OP_COPY, "f32", "f32[]");
    dotrt_program_release(program);
    dotrt_program_release(hlo);
}

Test(writer, free_strides_are_an_error_in_hlo_but_a_comment_in_a_dump) {
    dotrt_program *program = load(FIXTURE("version_1.json"));
    char *printed;
    expect_error(dotrt_program_print(program, DOTRT_FORMAT_HLO, &printed), DOTRT_UNSUPPORTED,
                 "the parameter 'b' is f32[2,3,5] with strides (0,8,1)");
    cr_expect_null(printed);

    GUARD_TEST();
    struct arena arena = {0};
    struct text dump = {&arena};
    hlo_write(&dump, program);
    cr_expect_not_null(strstr(dump.bytes, "%b = f32[2,3,5] /*strides=0,8,1*/ parameter(1)"));

    dotrt_program_release(parse(dump.bytes));
    dotrt_program_release(program);
    arena_release(&arena);
}
