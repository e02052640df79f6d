/* Parameters are named as the program's producer names them. */
#include "tests/formats/support.h"

static void expect_names(const dotrt_program *program, const char *const *names) {
    int count = 0;
    for (; names[count]; count++)
        expect_port(program, DOTRT_PARAMETERS, count, names[count], "f32[]", -1);
    cr_expect_eq(dotrt_program_port_count(program, DOTRT_PARAMETERS), (size_t)count);
}

static void expect_lasting_names(const char *text, const char *const *names) {
    dotrt_program *program = parse(text);
    expect_names(program, names);

    for (dotrt_format format = DOTRT_FORMAT_JSON; format <= DOTRT_FORMAT_HLO; format++) {
        dotrt_program *copy = print_and_parse(program, format);
        expect_names(copy, names);
        dotrt_program_release(copy);
    }
    dotrt_program_release(program);
}

Test(labels, from_locations_and_attributes) {
    expect_lasting_names(
        "#early = loc(\"p[\\22it's\\22]\")\n"
        "func.func @main(%arg0: tensor<f32> loc(\"p['fc.weight']\"),\n"
        "  %arg1: tensor<f32> loc(#early), %arg2: tensor<f32> loc(#late),\n"
        "  %arg3: tensor<f32> {jax.arg_info = \"b[0]\"} loc(\"other\"),\n"
        "  %arg4: tensor<f32> loc(\"model.py\":3:1), %arg5: tensor<f32> loc(unknown),\n"
        "  %arg6: tensor<f32> loc(#loop)) -> tensor<f32> { return %arg0 : tensor<f32> }\n"
        "#late = loc(#later)\n#later = loc(\"\\C3\\A9\"(#early))\n#loop = loc(#loop)",
        (const char *[]){"p['fc.weight']", "p[\"it's\"]", "\xc3\xa9", "b[0]", "arg4", "arg5",
                         "arg6", NULL});
}

Test(labels, from_the_generic_form) {
    expect_lasting_names(
        "\"func.func\"() <{function_type = (tensor<f32>, tensor<f32>) -> tensor<f32>,\n"
        "  arg_attrs = [{}, {jax.arg_info = \"w\"}], sym_name = \"main\"}> ({\n"
        "^bb0(%arg0: tensor<f32> loc(\"x\"), %arg1: tensor<f32>):\n"
        "  \"func.return\"(%arg0) : (tensor<f32>) -> () }) : () -> ()",
        (const char *[]){"x", "w", NULL});
}

Test(labels, from_metadata) {
    expect_lasting_names("a.1 = f32[] parameter(0), metadata={op_type=\"a b\" "
                         "op_name=\"p[\\'w\\']\" source_line=3}\n"
                         "b.2 = f32[] parameter(1), metadata={op_name=\"\\303\\251\"}\n"
                         "c.3 = f32[] parameter(2), metadata={}",
                         (const char *[]){"p['w']", "\xc3\xa9", "c.3", NULL});
}

Test(labels, are_used_only_if_they_tell_parameters_apart) {
    expect_lasting_names("a = f32[] parameter(0), metadata={op_name=\"XLA_Args\"}\n"
                         "b = f32[] parameter(1), metadata={op_name=\"XLA_Args\"}\n"
                         "c = f32[] parameter(2), metadata={op_name=\"d\"}\n"
                         "d = f32[] parameter(3), metadata={op_name=\"\"}\n"
                         "e = f32[] parameter(4), metadata={op_name=\"two\\nlines\"}",
                         (const char *[]){"a", "b", "c", "d", "e", NULL});
}
