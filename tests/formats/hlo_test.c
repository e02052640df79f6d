#include "tests/formats/support.h"

#define WITH_X(instructions) "x = f32[2,3] parameter(0)\n" instructions
#define REDUCE(root)                                                                               \
    "r {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] " root "\n}\n"         \
    "ENTRY e {\n x = f32[2] parameter(0)\n z = f32[] constant(0)\n"                                \
    " y = f32[] reduce(x, z), dimensions={0}, to_apply=r\n}"

Test(hlo, shapes) {
    static const struct {
        const char *text;
        dotrt_type type;
        int64_t strides[3];
    } cases[] = {
        {"f32[2,3,4]", DOTRT_F32, {12, 4, 1}},
        {" bf16[2, 3, 4]{0,2,1} ", DOTRT_BF16, {1, 8, 2}},
        {"s8[2,3,4]{1,2,0:T(8,128)(4,1)S(1)}", DOTRT_S8, {12, 1, 3}},
        {"pred[]{}", DOTRT_PRED},
    };
    dotrt_shape shape;

    for (int i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_OK(dotrt_shape_parse(cases[i].text, &shape));
        cr_expect_eq(shape.type, cases[i].type);
        cr_expect_arr_eq(shape.strides, cases[i].strides, sizeof cases[i].strides);
    }

    static const struct refusal refusals[] = {
        {"", DOTRT_INVALID, "expected a shape"},
        {"f32[2", DOTRT_INVALID, "shape 'f32[2': expected ',' or ']'"},
        {"f32[2]x", DOTRT_INVALID, "expected nothing more"},
        {"f32[-2]", DOTRT_INVALID, "negative size -2"},
        {"f32[2,2]{0,0}", DOTRT_INVALID, "dimension 0 twice"},
        {"f32[99999999999999999999]", DOTRT_INVALID, "does not fit in 64 bits"},
        {"s2[2]", DOTRT_UNSUPPORTED, "'s2' is not one of"},
        {"f32[?,2]", DOTRT_UNSUPPORTED, "dynamic"},
        {"f32[2,<=8]", DOTRT_UNSUPPORTED, "dynamic"},
        {"f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", DOTRT_UNSUPPORTED, "limit of 16"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++)
        expect_error(dotrt_shape_parse(refusals[i].text, &shape), refusals[i].code,
                     refusals[i].message);
}

Test(hlo, a_dump) {
    dotrt_program *program = load(FIXTURE("features.hlo"));
    cr_expect_str_eq(dotrt_program_name(program), "features");

    expect_port(program, DOTRT_PARAMETERS, 0, "a", "f32[4,3]{0,1}", -1);
    expect_port(program, DOTRT_PARAMETERS, 1, "while.0", "f32[3,5]", -1);
    expect_port(program, DOTRT_PARAMETERS, 2, "while.1", "f32[4]", -1);
    expect_port(program, DOTRT_RESULTS, 0, "fused.1.add", "f32[4,5]{0,1}", -1);
    expect_port(program, DOTRT_RESULTS, 1, "top", "f32[4]", 2);
    expect_port(program, DOTRT_RESULTS, 2, "less", "pred[4,3]", -1);

    expect_instruction(program, "dot-1.2", OP_DOT, "a,while.0", "f32[4,5]");
    expect_instruction(program, "fused.1.add", OP_ADD, "dot-1.2,dot-1.2", "f32[4,5]{0,1}");
    cr_expect_eq(named(program, "dot-1.2")->attributes.precision, PRECISION_HIGH);
    cr_expect_eq(named(program, "top")->attributes.reducer, REDUCER_MAXIMUM);
    expect_list(named(program, "cut")->attributes.slice, "0,4,2,1,5,1");
    expect_list(named(program, "x")->attributes.padding, "1,0,1,0,-1,0");
    dotrt_program_release(program);
}

Test(hlo, what_may_be_left_out) {
    static const char *const texts[] = {
        WITH_X("y = negate(x)"),
        WITH_X("ROOT y = f32[2,3] negate(x)\nROOT = abs(x)"),
        "HloModule m\n" WITH_X("y = negate(x)"),
        "first { p = s8[] parameter(0) }\nlast {" WITH_X("y = negate(x)}"),
        "ENTRY first {" WITH_X("y = negate(x)}\nlast { p = s8[] parameter(0) }"),
        "\xef\xbb\xbfHloModule m\r\n\r\ne { // note\r\n" WITH_X("y = negate(x)\r\n}\r\n"),
        "// A licence\n// -----\n" WITH_X("// ---------\ny = negate(x)\n// -----\r\n// the end"),
    };

    for (int i = 0; i < COUNT_OF(texts); i++) {
        dotrt_program *program = parse(texts[i]);
        expect_instruction(program, "y", OP_NEGATE, "x", "f32[2,3]");
        expect_port(program, DOTRT_RESULTS, 0, "y", "f32[2,3]", -1);
        dotrt_program_release(program);
    }
}

Test(hlo, each_call_is_inlined_and_shares_its_literals) {
    dotrt_program *program = parse("f { p = s8[2] parameter(0)\n c = s8[2] constant({1, 2})\n"
                                   "    s = add(p, c) }\n"
                                   "e { x = s8[2] parameter(0)\n"
                                   "    y = call(x), to_apply=f\n z = call(y), to_apply=f }");

    expect_instruction(program, "f.s", OP_ADD, "x,f.c", "s8[2]");
    expect_instruction(program, "f.s.1", OP_ADD, "f.s,f.c.1", "s8[2]");
    cr_expect_eq(named(program, "f.c")->attributes.literal,
                 named(program, "f.c.1")->attributes.literal);
    dotrt_program_release(program);
}

Test(hlo, a_bitcast_sees_the_layout_that_its_operand_declares) {
    dotrt_program *program = parse("f { p = f32[2,3]{0,1} parameter(0)\n b = f32[6] bitcast(p) }\n"
                                   "e {" WITH_X("y = f32[6] call(x), to_apply=f }"));

    expect_instruction(program, "f.b.transpose", OP_TRANSPOSE, "f.b.operand", "f32[3,2]");
    dotrt_program_release(program);
}

Test(hlo, refusals) {
    static const struct refusal refusals[] = {
        {" // nothing", DOTRT_INVALID, "test: the text is empty"},
        {"hello, world", DOTRT_INVALID, "test:1: expected the '{' of an HLO computation"},
        {"e {\n" WITH_X("y = f32[2,3] negate(x"), DOTRT_INVALID,
         "test:3: instruction 'y': expected ')', but the text ends"},
        {"e {\n" WITH_X("y = negate(x)"), DOTRT_INVALID, "test:3: expected '}'"},
        {"// -----\n\n" WITH_X("y = negat(x)"), DOTRT_INVALID,
         "test:4: instruction 'y': there is no operation 'negat'; did you mean 'negate'?"},
        {WITH_X("y = fft(x)"), DOTRT_UNSUPPORTED, "'fft' is outside dotrt's scope"},
        {WITH_X("x = negate(x)"), DOTRT_INVALID, "already defined on line 1"},
        {WITH_X("y = add(x, z)\nz = negate(y)"), DOTRT_INVALID, "in a cycle through 'y'"},
        {WITH_X("y = f32[] parameter(2)"), DOTRT_INVALID, "must run from 0 to 1"},
        {WITH_X("y = f32[] parameter(0)"), DOTRT_INVALID, "parameter 0, but so is 'x'"},
        {WITH_X("ROOT y = abs(x)\nROOT z = abs(x)"), DOTRT_INVALID, "ROOT, but so is 'y'"},
        {WITH_X("s = f32[2,2] parameter(1)\ny = scaled-dot(x, x, s, x)"), DOTRT_INVALID,
         "the scale f32[2,2] must be a scalar, or have dimensions that divide those of f32[2,3]"},
        {WITH_X("s = bf16[2] parameter(1)\ny = scaled-dot(x, x, x, s)"), DOTRT_INVALID,
         "the scale bf16[2] must be a scalar, or have dimensions that divide those of f32[2,3]"},
        {WITH_X("y = dot(x, x), lhs_contracting_dim={1}"), DOTRT_INVALID,
         "'lhs_contracting_dims'?"},
        {WITH_X("y = reverse(x), dimensions={0}, dimensions={1}"), DOTRT_INVALID, "given twice"},
        {WITH_X("y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"), DOTRT_INVALID,
         "test:2: instruction 'y': contracting dimensions differ"},
        {WITH_X("t = tuple(x)\ny = negate(t)"), DOTRT_INVALID, "the operand 't' is a tuple"},
        {WITH_X("t = tuple(x)\ny = get-tuple-element(t), index=1"), DOTRT_INVALID, "no element 1"},
        {WITH_X("y = get-tuple-element(x), index=0"), DOTRT_INVALID, "not a tuple"},
        {WITH_X("t = (f32[3,2]) tuple(x)"), DOTRT_INVALID, "f32[3,2] is declared where the value"},
        {"c = f32[9] constant({...})", DOTRT_UNSUPPORTED, "xla_dump_large_constants"},
        {"f { p = f32[] parameter(0)\n y = call(p), to_apply=f }", DOTRT_INVALID, "recursion"},
        {"silu { p = f32[] parameter(0) }\ne { y = call(), to_apply=silu }", DOTRT_INVALID,
         "'silu' takes 1 operand, but is given 0"},
        {"silu { p = f32[] parameter(0) }\ne { y = call(), to_apply=sliu }", DOTRT_INVALID,
         "did you mean 'silu'?"},
        {"f {\n p = f32[] rng() }\ne { y = call(), to_apply=f }", DOTRT_UNSUPPORTED,
         "test:2: instruction 'p': the operation 'rng'"},
        {REDUCE("dot(a, b)"), DOTRT_UNSUPPORTED, "test:9: instruction 'y': 'r' has the dot 'r.c'"},
        {REDUCE("add(a)"), DOTRT_INVALID, "add takes 2 operands"},
        {"HloModule m, entry_computation_layout={(f32[3,2])->f32[2,3]}\n" WITH_X(""), DOTRT_INVALID,
         "f32[2,3] is declared where the value is f32[3,2]"},
        {"HloModule m, entry_computation_layout={()->f32[2,3]}\n" WITH_X(""), DOTRT_INVALID,
         "entry_computation_layout lists 0"},
        {"HloModule m, input_output_alias={ {}: (1, {}) }\n" WITH_X(""), DOTRT_INVALID,
         "test:1: result 0: it aliases parameter 1"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
