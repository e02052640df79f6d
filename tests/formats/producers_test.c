/* Programs as other compilers write them. Each parameter holds 1, 2, 3 and so on. */
#include <stdlib.h>

#include "ir/formats/source.h"
#include "tests/formats/running.h"
#include "tests/support/guard.h"

/* The results are printed to four digits, with a bar between results. */
struct example {
    const char *text, *results;
};

static double counting(int parameter, int position) {
    (void)parameter;
    return position + 1;
}

static void compare_printed(const struct run *run, const struct results *results) {
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {&arena};

    for (int i = 0; i < results->count; i++) {
        for (int at = 0; at < results->sizes[i]; at++)
            text_printf(&text, "%s%.4g",
                        at > 0  ? " "
                        : i > 0 ? " | "
                                : "",
                        results->elements[i][at]);
    }

    cr_expect_str_eq(text_string(&text), run->expected, "%s\ngives %s", run->text,
                     text_string(&text));
    arena_release(&arena);
}

static void expect_examples(const struct example *examples, int count) {
    for (int i = 0; i < count; i++)
        run_everywhere(
            &(struct run){examples[i].text, {0}, counting, compare_printed, examples[i].results});
}

static void expect_file(const char *path, const char *results) {
    char *text;
    ASSERT_OK(source_load(path, &text, NULL));
    expect_examples(&(struct example){text, results}, 1);
    free(text);
}

Test(producers, stablehlo_among_other_dialects) {
    expect_file(FIXTURE("producers.mlir"), "1 4 -4 -10 1.5 3 | 11 12 13 14 15 16 | 0 1 2");
}

/* The solve's matrix is the upper triangle transposed, {{1, 0}, {2, 4}}. */
Test(producers, a_gpu_dump) {
    expect_file(FIXTURE("producers.hlo"), "5 11 11 25 | 5 11 0.25 0.75 | 0 0 0");
}

Test(producers, hints_change_no_value) {
    static const struct example examples[] = {
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%a = sdy.reshard %x <@mesh, [{\"a\"}, {}]> : tensor<2x3xf32>\n"
         "%b = sdy.all_gather [{\"a\"}, {}] %a out_sharding=<@mesh, [{}, {}]> : tensor<2x3xf32>\n"
         "%c = sdy.propagation_barrier %b allowed_direction=BACKWARD : tensor<2x3xf32>\n"
         "%y = sdy.named_computation<\"f\">(%c) (%d: tensor<2x3xf32>) {\n"
         "  %e = \"stablehlo.negate\"(%d) {name = \"n\", _note} : (tensor<2x3xf32>) -> "
         "tensor<2x3xf32>\n"
         "  sdy.return %e : tensor<2x3xf32> } : (tensor<2x3xf32>) -> tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         "-1 -2 -3 -4 -5 -6"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<1x2xf32> {\n"
         "%a = stablehlo.custom_call @annotate_device_placement(%x) {has_side_effect = true}\n"
         "  : (tensor<2x3xf32>) -> tensor<2x3xf32>\n"
         "%i = stablehlo.constant dense<1> : tensor<i32>\n"
         "%y = stablehlo.dynamic_slice %a, %i, %i, sizes = [1, 2]\n"
         "  {operandSegmentSizes = dense<[1, 2]> : tensor<2xi32>}\n"
         "  : (tensor<2x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>\n"
         "return %y : tensor<1x2xf32> }",
         "5 6"},
        {"x = f32[2,3] parameter(0)\n"
         "g = () custom-call(x), custom_call_target=\"xla.sdy.ShardingGroup\"\n"
         "l = (f32[2,3], f32[2,3]) custom-call(x, x),\n"
         "  custom_call_target=\"xla.sdy.GlobalToLocalShape\"\n"
         "y = get-tuple-element(l), index=1",
         "1 2 3 4 5 6"},
    };
    expect_examples(examples, COUNT_OF(examples));
}

Test(producers, other_spellings) {
    static const struct example examples[] = {
        {"func.func @main(%x: tensor<2x3x2xf32>) -> tensor<2x2x2xf32> {\n"
         "%i = arith.constant dense<[[2, 0], [1, 1]]> : tensor<2x2xi32>\n"
         "%y = \"stablehlo.torch_index_select\"(%x, %i) {dim = 1 : i64, batch_dims = 1 : i64}\n"
         "  : (tensor<2x3x2xf32>, tensor<2x2xi32>) -> tensor<2x2x2xf32>\n"
         "return %y : tensor<2x2x2xf32> }",
         "5 6 1 2 9 10 9 10"},
        {"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n"
         "%y = stablehlo.custom_call @mhlo.erf(%x) {mhlo.attributes = {}, mhlo.version = 1 : i64}\n"
         "  : (tensor<2xf32>) -> tensor<2xf32>\n"
         "return %y : tensor<2xf32> }",
         "0.8427 0.9953"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = stablehlo.custom_call @mhlo.reduce_precision(%x)\n"
         "  {mhlo.attributes = {exponent_bits = 8 : i32, mantissa_bits = 1 : i32}}\n"
         "  : (tensor<2x3xf32>) -> tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         "1 2 3 4 4 6"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2xf32> {\n"
         "%a = stablehlo.einsum %x, %x, config = \"ik,jk->ij\"\n"
         "  : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>\n"
         "%y = stablehlo.unary_einsum %a, config = \"ij->i\" : (tensor<2x2xf32>) -> tensor<2xf32>\n"
         "return %y : tensor<2xf32> }",
         "46 109"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = \"mhlo.fusion\"(%x) ({ ^bb0(%a: tensor<2x3xf32>):\n"
         "  %b = mhlo.add %a, %a : tensor<2x3xf32>\n"
         "  mhlo.return %b : tensor<2x3xf32> }) : (tensor<2x3xf32>) -> tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         "2 4 6 8 10 12"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xi1> {\n"
         "%c = tosa.const dense<[2.0, 5.0]> : tensor<2xf32>\n"
         "%y = chlo.broadcast_compare %c, %x {broadcast_dimensions = array<i64: 0>,\n"
         "  comparison_direction = #chlo<comparison_direction LT>}\n"
         "  : (tensor<2xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>\n"
         "return %y : tensor<2x3xi1> }",
         "0 0 1 0 0 1"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xi1> {\n"
         "%c = \"chlo.constant_like\"(%x) <{value = 2.0 : f32}> : (tensor<2x3xf32>) -> "
         "tensor<2x3xf32>\n"
         "%d = stablehlo.subtract %x, %c : tensor<2x3xf32>\n"
         "%q = stablehlo.divide %x, %d : tensor<2x3xf32>\n"
         "%y = chlo.is_inf %q : tensor<2x3xf32> -> tensor<2x3xi1>\n"
         "return %y : tensor<2x3xi1> }",
         "0 1 0 0 0 0"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<3xi64> {\n"
         "%f = stablehlo.constant dense<2.5> : tensor<1xf64>\n"
         "%c = stablehlo.ceil %f : tensor<1xf64>\n"
         "%n = stablehlo.convert %c : (tensor<1xf64>) -> tensor<1xi64>\n"
         "%y = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi64>) -> tensor<3xi64>\n"
         "return %y : tensor<3xi64> }",
         "0 1 2"},
    };
    expect_examples(examples, COUNT_OF(examples));
}

Test(producers, static_shapes_that_torch_mlir_computes) {
    static const struct example examples[] = {
        {"!f = f32\n"
         "!t = tensor<2x3x!f>\n"
         "ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>\n"
         "func.func @main(%x: !t) -> !t {\n"
         "%c = arith.constant dense<0.5> : tensor<1xf64>\n"
         "%h = arith.truncf %c : tensor<1xf64> to tensor<1xf32>\n"
         "%s = shape.shape_of %x : !t -> tensor<2xindex>\n"
         "%b = stablehlo.dynamic_broadcast_in_dim %h, %s, dims = [0]\n"
         "  : (tensor<1xf32>, tensor<2xindex>) -> tensor<?x?xf32>\n"
         "%y = stablehlo.add %x, %b : (!t, tensor<?x?xf32>) -> !t\n"
         "return %y : !t }",
         "1.5 2.5 3.5 4.5 5.5 6.5"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<1x2xf32> {\n"
         "%one = arith.constant 1 : index\n"
         "%three = arith.constant 3 : index\n"
         "%n = tensor.dim %x, %one : tensor<2x3xf32>\n"
         "%same = arith.cmpi eq, %n, %three : index\n"
         "cf.assert %same, \"mismatching contracting dimension\"\n"
         "%from = shape.const_shape [1, 0] : tensor<2xindex>\n"
         "%to = shape.shape_of %x : tensor<2x3xf32> -> tensor<2xindex>\n"
         "%by = shape.const_shape [1, 2] : tensor<2xindex>\n"
         "%y = stablehlo.real_dynamic_slice %x, %from, %to, %by : (tensor<2x3xf32>,\n"
         "  tensor<2xindex>, tensor<2xindex>, tensor<2xindex>) -> tensor<1x2xf32>\n"
         "return %y : tensor<1x2xf32> }",
         "4 6"},
    };
    static const struct refusal refusals[] = {
        {"func.func @main(%x: tensor<1xi64>) -> tensor<1xi64> {\n"
         "%y = stablehlo.real_dynamic_slice %x, %x, %x, %x : tensor<1xi64>\n"
         "return %y : tensor<1xi64> }",
         DOTRT_UNSUPPORTED, "must follow from constants"},
        {"func.func @main(%x: i1) -> i1 { cf.assert %x, \"m\" return %x : i1 }", DOTRT_UNSUPPORTED,
         "dotrt checks none at run time"},
        {"func.func @main() -> i1 { %x = arith.constant false cf.assert %x, \"m\" return %x : i1 }",
         DOTRT_INVALID, "the assertion is false"},
        {"module { ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>\n"
         "func.func @main() -> tensor<i64> {\n"
         "%y = ml_program.global_load @seed : tensor<i64>\n"
         "return %y : tensor<i64> } }",
         DOTRT_UNSUPPORTED, "state as arguments"},
    };

    expect_examples(examples, COUNT_OF(examples));
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(producers, bitcasts_follow_the_layouts) {
    static const struct example examples[] = {
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<6xf32> {\n"
         "%y = mhlo.bitcast %x {source_layout = dense<[0, 1]> : tensor<2xindex>}\n"
         "  : (tensor<2x3xf32>) -> tensor<6xf32>\n"
         "return %y : tensor<6xf32> }",
         "1 4 2 5 3 6"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = mhlo.bitcast %x {result_layout = dense<[0, 1]> : tensor<2xindex>}\n"
         "  : (tensor<2x3xf32>) -> tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         "1 3 5 2 4 6"},
        {"x = u8[2,2]{0,1} parameter(0)\n"
         "y = u16[2] bitcast(x)",
         "769 1026"},
        {"x = u16[2] parameter(0)\n"
         "y = u8[2,2]{0,1} bitcast(x)",
         "1 2 0 0"},
        {"x = f32[2,3]{1,0:T(2,2)} parameter(0)\n"
         "y = f32[3,2]{0,1:T(2,2)} bitcast(x)",
         "1 4 2 5 3 6"},
    };
    expect_examples(examples, COUNT_OF(examples));
}

Test(producers, a_reducer_may_be_wider_than_its_operand) {
    static const struct example examples[] = {
        {"func.func @main(%x: tensor<30xi8>) -> tensor<i32> {\n"
         "%zero = stablehlo.constant dense<0> : tensor<i8>\n"
         "%y = stablehlo.reduce(%x init: %zero) across dimensions = [0]\n"
         "  : (tensor<30xi8>, tensor<i8>) -> tensor<i32>\n"
         "  reducer(%a: tensor<i32>, %b: tensor<i32>) {\n"
         "    %c = stablehlo.add %a, %b : tensor<i32>\n"
         "    stablehlo.return %c : tensor<i32> }\n"
         "return %y : tensor<i32> }",
         "465"},
        {"both { a = s32[] parameter(0)  b = f32[] parameter(1)\n"
         "  c = s32[] parameter(2)  d = f32[] parameter(3)\n"
         "  sum = s32[] add(a, c)  top = f32[] maximum(b, d)  r = tuple(sum, top) }\n"
         "main { x = s8[30] parameter(0)  h = f16[30] parameter(1)\n"
         "  i = s8[] constant(0)  f = f32[] constant(0)\n"
         "  y = (s32[], f32[]) reduce(x, h, i, f), dimensions={0}, to_apply=both }",
         "465 | 30"},
    };
    expect_examples(examples, COUNT_OF(examples));
}

Test(producers, refusals_name_the_cause_and_what_works) {
    static const struct refusal refusals[] = {
        {"\x1b[1mHloModule m", DOTRT_INVALID, "colour codes"},
        {"x = f32[2,3] parameter(0)\n"
         "y = matmul(x, x)",
         DOTRT_INVALID, "there is no operation 'matmul'; did you mean 'dot'?"},
        {"x = f32[2,3] parameter(0)\n"
         "y = dot_general(x, x)",
         DOTRT_INVALID, "did you mean 'dot'?"},
        {"x = f32[2,3] parameter(0)\n"
         "y = stablehlo.broadcast_in_dim(x)",
         DOTRT_INVALID, "did you mean 'broadcast'?"},
        {"x = f32[2,3] parameter(0)\n"
         "y = sin(x)",
         DOTRT_INVALID, "did you mean 'sine'?"},
        {"x = f32[2,3] parameter(0)\n"
         "y = relu(x)",
         DOTRT_UNSUPPORTED, "write it as the 'maximum'"},
        {"x = f32[2,3] parameter(0)\n"
         "y = fft(x)",
         DOTRT_UNSUPPORTED, "scope; a dot with the DFT"},
        {"x = f32[2,3] parameter(0)\n"
         "y = frobnicate(x)",
         DOTRT_UNSUPPORTED, "dotrt has no operation 'frobnicate'"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = stablehlo.matmul %x, %x\n"
         "return %y : tensor<2x3xf32> }",
         DOTRT_INVALID, "did you mean 'stablehlo.dot_general'?"},
        {"func.func @main(%x: !torch.vtensor<[2],f32>) { return }", DOTRT_UNSUPPORTED,
         "torch-mlir's output_type"},
        {"module { vhlo.func_v1 @main() }", DOTRT_UNSUPPORTED, "--vhlo-legalize-to-stablehlo"},
        {"func.func @main(%y: tensor<?xf32>) -> tensor<?xf32> {\n"
         "stablehlo.custom_call @shape_assertion(%y) {has_side_effect = true}\n"
         "  : (tensor<?xf32>) -> ()\n"
         "return %y : tensor<?xf32> }",
         DOTRT_UNSUPPORTED, "a shape assertion takes a pred[]"},
        {"x = f32[2,3] parameter(0)\n"
         "y = f32[1,3] custom-call(x), custom_call_target=\"SPMDFullToShardShape\"",
         DOTRT_UNSUPPORTED, "a shard_map over several devices"},
        {"HloModule m, num_partitions=2\n"
         "x = f32[2,3] parameter(0)\n"
         "y = f32[2,3] custom-call(x), custom_call_target=\"SPMDFullToShardShape\"",
         DOTRT_UNSUPPORTED, "a shard_map over several devices"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(producers, nothing_is_dropped_or_misread) {
    static const struct refusal refusals[] = {
        {"x = f32[2,3] parameter(0)\n"
         "// -----\n"
         "x = f32[2,3] parameter(0)",
         DOTRT_INVALID, "test:3: a second module"},
        {"HloModule a\n"
         "e { x = f32[2,3] parameter(0)\n"
         "}\n"
         "HloModule b",
         DOTRT_INVALID, "test:4: a second module"},
        {"module { func.func @main() { return } }\n"
         "module {}",
         DOTRT_INVALID, "test:2: a second module"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = stablehlo.abs %x {saturate} : tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         DOTRT_INVALID, "attribute 'saturate'"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = stablehlo.abs %x {scale = 2} : tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         DOTRT_INVALID, "attribute 'scale'"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = stablehlo.custom_call @mhlo.erf(%x) {mhlo.attributes = {scale = 2}}\n"
         "  : (tensor<2x3xf32>) -> tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }",
         DOTRT_INVALID, "attribute 'scale'"},
        {"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
         "%y = stablehlo.constant dense_resource<w> : tensor<2x3xf32>\n"
         "return %y : tensor<2x3xf32> }\n"
         "{-# dialect_resources: {builtin: {w: \"0x040000000000803F\"}} #-}",
         DOTRT_INVALID, "the resource has 8 bytes, but f32[2,3] needs 24"},
        {"x = f32[2,3] parameter(0)\n"
         "y = f32[2,3] custom-call(x, x), custom_call_target=\"__cublas$triangularSolve\",\n"
         "  backend_config={\"alpha\":2}",
         DOTRT_UNSUPPORTED, "'alpha' is not an option"},
        {"x = f32[2,4]{1,0:T(2,2)} parameter(0)\n"
         "y = f32[8]{0} bitcast(x)",
         DOTRT_UNSUPPORTED, "depend on the tiles"},
        {"x = f32[2,3] parameter(0)\n"
         "y = batch-norm-training(x, x, x), epsilon=1, feature_index=0, momentum=1",
         DOTRT_INVALID, "attribute 'momentum'"},
        {"x = f32[2,3] parameter(0)\n"
         "y = batch-norm-training(x, x, x), feature_index=0",
         DOTRT_INVALID, "needs the attributes epsilon"},
        {"x = f32[2,3] parameter(0)\n"
         "y = batch-norm-training(x, x, x), epsilon=1, feature_index=0",
         DOTRT_INVALID, "a float for each feature"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(producers, one_element_fills_an_array_only_in_dotrts_shorthand) {
    static const struct refusal refusals[] = {
        {"HloModule m\n"
         "c = f32[4] constant(5)",
         DOTRT_INVALID, "test:2: instruction 'c': the literal is one element"},
        {"ENTRY e { c = f32[4] constant(-0) }", DOTRT_INVALID,
         "XLA does not repeat to fill f32[4]"},
    };
    static const struct example examples[] = {
        {"c = f32[4] constant(5)", "5 5 5 5"},
        {"HloModule m\n"
         "c = f32[2] constant(0)",
         "0 0"},
    };

    expect_refusals(refusals, COUNT_OF(refusals));
    expect_examples(examples, COUNT_OF(examples));
    run_everywhere(&(struct run){
        "HloModule m\nc = f32[n<=4] constant(5)", {"n", 2}, counting, compare_printed, "5 5"});
}
