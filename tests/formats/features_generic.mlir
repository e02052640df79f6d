// The program of features_pretty.mlir, with both properties and the older attributes.
"builtin.module"() <{sym_name = "features"}> ({
  "func.func"() <{arg_attrs = [{mhlo.layout_mode = "{1,2,0}"}, {}, {tf.aliasing_output = 1 : i32}], function_type = (tensor<2x4x3xf32>, tensor<2x3x5xf32>, tensor<2x4xf32>) -> (tensor<4x3xi1>, tensor<2x4xf32>), res_attrs = [{mhlo.layout_mode = "{0,1}"}, {}], sym_name = "main", sym_visibility = "public"}> ({
  ^bb0(%a: tensor<2x4x3xf32>, %b: tensor<2x3x5xf32>, %c: tensor<2x4xf32>):
    %product = "stablehlo.dot_general"(%a, %b) <{algorithm = #stablehlo.dot_algorithm<lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false>, dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision HIGH>]}> : (tensor<2x4x3xf32>, tensor<2x3x5xf32>) -> tensor<2x4x5xf32>
    %lowest = "stablehlo.constant"() <{value = dense<"0x000080FF"> : tensor<f32>}> : () -> tensor<f32>
    %top = "stablehlo.reduce"(%product, %lowest) <{dimensions = array<i64: 2>}> ({
    ^bb0(%x: tensor<f32>, %y: tensor<f32>):
      %z = "stablehlo.maximum"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%z) : (tensor<f32>) -> ()
    }) : (tensor<2x4x5xf32>, tensor<f32>) -> tensor<2x4xf32>
    %total = "mhlo.reduce"(%product, %lowest) ({
    ^bb0(%x: tensor<f32>, %y: tensor<f32>):
      %z = mhlo.multiply %x, %y : tensor<f32>
      "mhlo.return"(%z) : (tensor<f32>) -> ()
    }) {dimensions = dense<0> : tensor<1xi64>} : (tensor<2x4x5xf32>, tensor<f32>) -> tensor<4x5xf32>
    %0:2 = "func.call"(%total) <{callee = @silu}> : (tensor<4x5xf32>) -> (tensor<4x5xf32>, tensor<4x5xf32>)
    %p, %q = "stablehlo.optimization_barrier"(%0#1, %0#0) : (tensor<4x5xf32>, tensor<4x5xf32>) -> (tensor<4x5xf32>, tensor<4x5xf32>)
    %cut = "stablehlo.slice"(%q) {limit_indices = dense<[4, 5]> : tensor<2xi64>, start_indices = dense<[0, 1]> : tensor<2xi64>, strides = dense<[2, 1]> : tensor<2xi64>} : (tensor<4x5xf32>) -> tensor<2x4xf32>
    %padded = "stablehlo.pad"(%cut, %lowest) <{edge_padding_high = array<i64: 0, -1>, edge_padding_low = array<i64: 1, 0>, interior_padding = array<i64: 1, 0>}> : (tensor<2x4xf32>, tensor<f32>) -> tensor<4x3xf32>
    %ramp = "stablehlo.iota"() <{iota_dimension = 0 : i64}> : () -> tensor<3xf32>
    %rows = "stablehlo.broadcast_in_dim"(%ramp) <{broadcast_dimensions = array<i64: 1>}> : (tensor<3xf32>) -> tensor<4x3xf32>
    %less = "stablehlo.compare"(%padded, %rows) <{compare_type = #stablehlo<comparison_type TOTALORDER>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x3xi1>
    %chosen = "stablehlo.select"(%less, %padded, %rows) : (tensor<4x3xi1>, tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x3xf32>
    %plain = "mhlo.dot"(%top, %chosen) {precision_config = ["HIGHEST", "DEFAULT"]} : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
    %turned = "stablehlo.transpose"(%plain) <{permutation = array<i64: 1, 0>}> : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %joined = "stablehlo.concatenate"(%top, %plain) <{dimension = 1 : i64}> : (tensor<2x4xf32>, tensor<2x3xf32>) -> tensor<2x7xf32>
    %coarse = "stablehlo.reduce_precision"(%c) <{exponent_bits = 5 : i32, mantissa_bits = 10 : i32}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %pair = "stablehlo.tuple"(%turned, %coarse) : (tensor<3x2xf32>, tensor<2x4xf32>) -> tuple<tensor<3x2xf32>, tensor<2x4xf32>>
    %second = "stablehlo.get_tuple_element"(%pair) <{index = 1 : i32}> : (tuple<tensor<3x2xf32>, tensor<2x4xf32>>) -> tensor<2x4xf32>
    %sharded = "stablehlo.custom_call"(%second) <{call_target_name = "Sharding"}> {mhlo.sharding = "{replicated}"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %1 = "stablehlo.composite"(%sharded) <{decomposition = @"<lambda>", name = "my.erf"}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    "func.return"(%less, %1) : (tensor<4x3xi1>, tensor<2x4xf32>) -> ()
  }) : () -> ()
  "func.func"() ({
  ^bb0(%x: tensor<4x5xf32>):
    %2 = "stablehlo.logistic"(%x) : (tensor<4x5xf32>) -> tensor<4x5xf32>
    %3 = "stablehlo.multiply"(%x, %2) : (tensor<4x5xf32>, tensor<4x5xf32>) -> tensor<4x5xf32>
    "func.return"(%3, %2) : (tensor<4x5xf32>, tensor<4x5xf32>) -> ()
  }) {function_type = (tensor<4x5xf32>) -> (tensor<4x5xf32>, tensor<4x5xf32>), sym_name = "silu", sym_visibility = "private"} : () -> ()
  "func.func"() <{function_type = (tensor<2x4xf32>) -> tensor<2x4xf32>, sym_name = "<lambda>", sym_visibility = "private"}> ({
  ^bb0(%x: tensor<2x4xf32>):
    %0 = "chlo.erf"(%x) : (tensor<2x4xf32>) -> tensor<2x4xf32>
    "func.return"(%0) : (tensor<2x4xf32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32} : () -> ()
