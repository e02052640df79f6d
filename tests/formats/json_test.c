#include "ir/formats/text/names.h"
#include "tests/formats/support.h"

/* The instructions start on line 3. */
#define PROGRAM(instructions, results)                                                             \
    "{\"format\": \"dotrt.program/1\", \"instructions\": [\n"                                      \
    "{\"name\": \"input\", \"op\": \"parameter\", \"shape\": \"f32[2,3]\"},\n" instructions        \
    "],\n\"results\": [" results "]}"
#define INSTRUCTION(members) PROGRAM("{\"name\": \"y\", " members "}", "\"y\"")
#define UNARY(op, members) INSTRUCTION("\"op\": \"" op "\", \"operands\": [\"input\"]" members)
#define RESULT(members)                                                                            \
    PROGRAM("{\"name\": \"y\", \"op\": \"negate\", \"operands\": [\"input\"]}",                    \
            "{\"name\": \"y\", " members "}")

Test(json, version_1_keeps_its_ports) {
    dotrt_program *program = load(FIXTURE("version_1.json"));
    cr_expect_str_eq(dotrt_program_name(program), "every_feature");

    cr_expect_eq(dotrt_program_port_count(program, DOTRT_PARAMETERS), 5);
    expect_port(program, DOTRT_PARAMETERS, 0, "a", "f32[2,4,3]{1,2,0}", -1);
    expect_port(program, DOTRT_PARAMETERS, 1, "b", "f32[2,3,5] with strides (0,8,1)", -1);
    expect_port(program, DOTRT_PARAMETERS, 3, "pair.0", "f32[4,4]", -1);
    expect_port(program, DOTRT_PARAMETERS, 4, "pair.1", "s32[2]", -1);

    cr_expect_eq(dotrt_program_port_count(program, DOTRT_RESULTS), 8);
    expect_port(program, DOTRT_RESULTS, 0, "sum", "f32[2,4,5]", 2);
    expect_port(program, DOTRT_RESULTS, 1, "solved", "f32[4,5]{0,1}", -1);
    expect_port(program, DOTRT_RESULTS, 4, "mask", "pred[2]", -1);
    expect_port(program, DOTRT_RESULTS, 5, "routed", "f32[6,5] with strides (8,1)", -1);
    dotrt_program_release(program);
}

Test(json, version_1_keeps_its_instructions) {
    dotrt_program *program = load(FIXTURE("version_1.json"));
    expect_instruction(program, "sum", OP_ADD, "product,c", "f32[2,4,5]");
    expect_instruction(program, "gate.gated", OP_MULTIPLY, "summed,gate.sigmoid", "f32[4,5]");
    expect_instruction(program, "solved", OP_TRIANGULAR_SOLVE, "pair.0,gate.gated", "f32[4,5]");

    const struct attributes *dot = &named(program, "product")->attributes;
    expect_list(dot->lhs_contracting_dims, "2");
    expect_list(dot->rhs_contracting_dims, "1");
    cr_expect(dot->precision == PRECISION_HIGHEST && dot->algorithm == ALGORITHM_BF16_X3);

    const struct attributes *solve = &named(program, "solved")->attributes;
    cr_expect(solve->left_side && solve->lower && solve->unit_diagonal);
    cr_expect_eq(solve->transpose_a, SOLVE_TRANSPOSE);

    expect_list(named(program, "cut")->attributes.slice, "0,4,2,1,5,1");
    expect_list(named(program, "padded")->attributes.padding, "1,0,1,0,-1,0");
    cr_expect_eq(named(program, "top")->attributes.reducer, REDUCER_MAXIMUM);
    cr_expect_eq(named(program, "less")->attributes.comparison, COMPARISON_TOTAL_ORDER);
    cr_expect(named(program, "rows")->attributes.splat);

    const uint64_t table[] = {0, 1, 2, UINT64_MAX};
    const uint32_t roots[] = {0, 0x3f800000, 0x7fc00000, 0xbfc00000};
    cr_expect_arr_eq(named(program, "table")->attributes.literal, table, sizeof table);
    cr_expect_arr_eq(named(program, "roots")->attributes.literal, roots, sizeof roots);
    dotrt_program_release(program);
}

Test(json, escapes_and_brackets_in_strings_do_not_move_a_literal) {
    dotrt_program *program =
        parse(PROGRAM("{\"name\": \"]}\\\"//\", \"\\u006citeral\":[1,2], \"op\": \"constant\","
                      "\"shape\": \"u8[2]\"}",
                      "\"]}\\\"//\""));

    cr_expect_arr_eq(named(program, "]}\"//")->attributes.literal, "\1\2", 2);
    dotrt_program_release(program);
}

Test(json, refusals) {
    static const struct refusal refusals[] = {
        {"{}", DOTRT_INVALID, "test:1: this JSON is not a dotrt program"},
        {"[1]", DOTRT_INVALID, "a program must be an object, but is a list"},
        {"{\"format\": \"dotrt.program/2\", \"new\": 1}", DOTRT_UNSUPPORTED, "needs a newer dotrt"},
        {"{\"format\": \"onnx\"}", DOTRT_INVALID, "the format is \"onnx\""},
        {"{\"format\": \"dotrt.program/1\",\n\"result\": []}", DOTRT_INVALID,
         "test:2: there is no key 'result'; did you mean 'results'?"},
        {"{\"format\": \"dotrt.program/1\"}", DOTRT_INVALID, "instructions is missing"},
        {"\n\n{\"format\":\n", DOTRT_INVALID, "test:4: "},
        {UNARY("negate", ", \"op\": \"abs\""), DOTRT_INVALID, "test:3: duplicate object key"},
        {UNARY("tahn", ""), DOTRT_INVALID, "test:3: instruction 'y': there is no operation 'tahn'"},
        {UNARY("TANH", ""), DOTRT_INVALID, "did you mean 'tanh'?"},
        {UNARY("fft", ""), DOTRT_UNSUPPORTED, "'fft' is outside dotrt's scope"},
        {UNARY("transpose", ", \"dimension\": [1, 0]"), DOTRT_INVALID, "mean 'dimensions'?"},
        {UNARY("transpose", ""), DOTRT_INVALID, "transpose needs the attribute dimensions"},
        {UNARY("transpose", ", \"dimensions\": [1.0, 0]"), DOTRT_INVALID, "but is a real number"},
        {UNARY("negate", ", \"literal\": 1"), DOTRT_INVALID, "there is no key 'literal'"},
        {UNARY("negate", ", \"shape\": \"f32[3,2]\""), DOTRT_INVALID,
         "test:3: instruction 'y': the shape is given as f32[3,2]"},
        {UNARY("negate", ", \"shape\": \"f32[2,3] x\""), DOTRT_INVALID, "expected nothing more"},
        {UNARY("slice", ", \"slice\": [[0, 2], [0, 3]]"), DOTRT_INVALID, "list of three integers"},
        {UNARY("compare", ", \"direction\": \"<\""), DOTRT_INVALID, "one of EQ, NE, GE"},
        {INSTRUCTION("\"opp\": \"negate\""), DOTRT_INVALID, "did you mean 'op'?"},
        {INSTRUCTION("\"op\": \"negate\", \"operands\": [\"inptu\"]"), DOTRT_INVALID,
         "test:3: instruction 'y': there is no instruction 'inptu'; did you mean 'input'?"},
        {INSTRUCTION("\"op\": \"parameter\""), DOTRT_INVALID, "parameter needs a shape"},
        {INSTRUCTION(
             "\"op\": \"constant\", \"shape\": \"u64[]\", \"literal\": 9223372036854775808"),
         DOTRT_INVALID, "write such a number as a string"},
        {INSTRUCTION("\"literal\": NaN"), DOTRT_INVALID, "write such a number as a string"},
        {RESULT("\"alias\": \"inpt\""), DOTRT_INVALID, "test:4: there is no parameter 'inpt'; did"},
        {RESULT("\"strides\": [1]"), DOTRT_INVALID, "test:4: result 0: it has 1 strides"},
        {RESULT("\"strides\": [1, 1]"), DOTRT_INVALID, "overlap"},
        {RESULT("\"shape\": \"f16[2,3]\""), DOTRT_INVALID, "declared as f16[2,3]"},
        {PROGRAM("{\"name\": \"y\", \"op\": \"tuple\"}", ""), DOTRT_INVALID, "has no results"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(json, refuses_control_characters_in_names) {
    static const struct refusal refusals[] = {
        {PROGRAM("{\"name\": \"a\\nb\", \"op\": \"abs\", \"operands\": [\"input\"]}", ""),
         DOTRT_INVALID, "the byte 0x0a after 'a'"},
        {"{\"format\": \"dotrt.program/1\", \"name\": \"\\u001b\"}", DOTRT_INVALID,
         "the byte 0x1b"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(json, a_long_name_is_cut_between_characters) {
    char name[103] = {[99] = '\xc3', '\xa9'};
    memset(name, 'a', 99);
    cr_expect_eq(name_cut(name), 99);

    name[99] = name[100] = 'a';
    cr_expect_eq(name_cut(name), 100);
}
