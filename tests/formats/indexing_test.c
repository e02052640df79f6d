/* Reading and refusing gathers, dynamic slices, reducers and loops. */
#include "tests/formats/support.h"

#define ARRAYS                                                                                     \
    "x = f32[4,6] parameter(0)\ni = s32[] parameter(1)\nrows = s32[4,1] parameter(2)\n"            \
    "u = f32[2,2] parameter(3)\nROOT y = "

#define GATHER(attributes) ARRAYS "gather(x, rows), index_vector_dim=1, " attributes
#define ROWS "collapsed_slice_dims={0}, start_index_map={0}, "

#define LOOP(condition, body, start)                                                               \
    "c { i = s32[] parameter(0)  n = s32[] constant(3)  ROOT r = " condition " }\n"                \
    "b { i = s32[] parameter(0)  ROOT r = " body " }\n"                                            \
    "ENTRY main { x = f32[n<=8] parameter(0)  i = s32[] " start "\n"                               \
    "ROOT w = s32[] while(i), condition=c, body=b }"

#define BELOW "pred[] compare(i, n), direction=LT"

Test(indexing, both_formats_keep_every_attribute) {
    dotrt_program *program = parse(
        "x = f32[4,6,5] parameter(0)\ni = s32[] parameter(1)\nrows = s32[1,4] parameter(2)\n"
        "g = gather(x, rows), offset_dims={0}, collapsed_slice_dims={1}, start_index_map={1}, "
        "operand_batching_dims={0}, start_indices_batching_dims={1}, index_vector_dim=0, "
        "slice_sizes={1,1,3}, indices_are_sorted=true\n"
        "s = dynamic-slice(g, i, i), dynamic_slice_sizes={2,2}\n"
        "ROOT y = dynamic-update-slice(g, s, i, i)");
    expect_instruction(program, "y", OP_DYNAMIC_UPDATE_SLICE, "g,s,i,i", "f32[3,4]");

    for (dotrt_format format = DOTRT_FORMAT_JSON; format <= DOTRT_FORMAT_HLO; format++) {
        dotrt_program *again = print_and_parse(program, format);
        expect_same_program(again, program);
        dotrt_program_release(again);
    }
    dotrt_program_release(program);
}

Test(indexing, mistakes_are_named) {
    static const struct refusal refusals[] = {
        {GATHER(ROWS "offset_dims={1}, slice_sizes={1,7}"), DOTRT_INVALID, "does not fit"},
        {GATHER(ROWS "offset_dims={1}, slice_sizes={2,6}"), DOTRT_INVALID, "needs 1"},
        {GATHER(ROWS "offset_dims={1}, slice_sizes={0,6}"), DOTRT_INVALID, "needs 1"},
        {GATHER(ROWS "offset_dims={2}, slice_sizes={1,6}"), DOTRT_INVALID, "must rise"},
        {GATHER(ROWS "slice_sizes={1,6}"), DOTRT_INVALID, "keeps 1 dimensions"},
        {GATHER("offset_dims={1,2}, slice_sizes={1,6}"), DOTRT_INVALID, "each index"},
        {GATHER(ROWS
                "operand_batching_dims={1}, start_indices_batching_dims={0}, slice_sizes={1,1}"),
         DOTRT_INVALID, "differs from"},
        {ARRAYS "gather(x, u), slice_sizes={1,1}", DOTRT_INVALID, "must be an integer"},
        {ARRAYS "gather(x, rows), index_vector_dim=3, slice_sizes={1,1}", DOTRT_INVALID,
         "index_vector_dim is 3"},
        {ARRAYS "dynamic-slice(x, i), dynamic_slice_sizes={1,1}", DOTRT_INVALID, "1 start indices"},
        {ARRAYS "dynamic-slice(x, i, rows), dynamic_slice_sizes={1,1}", DOTRT_INVALID,
         "must be a scalar"},
        {ARRAYS "dynamic-update-slice(x)", DOTRT_INVALID, "needs an update"},
        {ARRAYS "dynamic-update-slice(u, x, i, i)", DOTRT_INVALID, "does not fit"},
        {ARRAYS "dynamic-update-slice(x, rows, i, i)", DOTRT_INVALID, "cannot update"},
        {ARRAYS "s4[4] argmax(x), dimensions={0,1}", DOTRT_INVALID, "must have one"},
        {"x = f32[9] parameter(0)\ny = s4[] argmax(x), dimensions={0}", DOTRT_INVALID,
         "cannot count 9"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(indexing, a_loop_must_keep_the_shapes_of_its_state) {
    static const struct refusal refusals[] = {
        {LOOP("s32[] add(i, n)", "s32[] add(i, i)", "constant(1)"), DOTRT_INVALID,
         "must give a pred[]"},
        {LOOP(BELOW, "f32[] convert(i)", "constant(1)"), DOTRT_INVALID, "makes f32[] of s32[]"},
        {LOOP(BELOW, "tuple(i)", "constant(1)"), DOTRT_INVALID, "other tuples"},
        {LOOP(BELOW, "s32[] while(i), condition=c, body=b", "constant(1)"), DOTRT_INVALID,
         "recursion"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
