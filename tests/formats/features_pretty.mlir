#loc1 = loc("a")
module @features attributes {mhlo.num_partitions = 1 : i32} {
  sdy.mesh @mesh = <["x"=1]> loc(#loc)
  func.func public @main(%a: tensor<2x4x3xf32> {mhlo.layout_mode = "{1,2,0}"} loc(#loc1), %b: tensor<2x3x5xf32> {mhlo.layout_mode = "default", mhlo.sharding = "{replicated}"}, %c: tensor<2x4xf32> {tf.aliasing_output = 1 : i32}) -> (tensor<4x3xi1> {jax.result_info = "result[0]", mhlo.layout_mode = "{0,1}"}, tensor<2x4xf32>) {
    %product = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [DEFAULT, HIGH], algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false> : (tensor<2x4x3xf32>, tensor<2x3x5xf32>) -> tensor<2x4x5xf32> loc(#loc1)
    %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %top = stablehlo.reduce(%product init: %lowest) applies stablehlo.maximum across dimensions = [2] : (tensor<2x4x5xf32>, tensor<f32>) -> tensor<2x4xf32>
    %total = stablehlo.reduce(%product init: %lowest) across dimensions = [0] : (tensor<2x4x5xf32>, tensor<f32>) -> tensor<4x5xf32>
     reducer(%x: tensor<f32> loc(unknown), %y: tensor<f32>) {
      %z = stablehlo.multiply %y, %x : tensor<f32>
      stablehlo.return %z : tensor<f32>
    } loc(callsite("f"("model.py":3:4 to :9) at #loc1))
    %0:2 = call @silu(%total) : (tensor<4x5xf32>) -> (tensor<4x5xf32>, tensor<4x5xf32>)
    %p, %q = stablehlo.optimization_barrier %0#1, %0#0 : tensor<4x5xf32>, tensor<4x5xf32>
    %cut = stablehlo.slice %q [0:4:2, 1:5] : (tensor<4x5xf32>) -> tensor<2x4xf32>
    %padded = stablehlo.pad %cut, %lowest, low = [1, 0], high = [0, -1], interior = [1, 0] : (tensor<2x4xf32>, tensor<f32>) -> tensor<4x3xf32>
    %ramp = stablehlo.iota dim = 0 : tensor<3xf32>
    %rows = stablehlo.broadcast %ramp, sizes = [4] : (tensor<3xf32>) -> tensor<4x3xf32>
    %less = stablehlo.compare LT, %padded, %rows, TOTALORDER : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x3xi1>
    %chosen = stablehlo.select %less, %padded, %rows : tensor<4x3xi1>, tensor<4x3xf32>
    %plain = stablehlo.dot %top, %chosen, precision = [HIGHEST, DEFAULT] : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
    %turned = stablehlo.transpose %plain, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %joined = stablehlo.concatenate %top, %plain, dim = 1 : (tensor<2x4xf32>, tensor<2x3xf32>) -> tensor<2x7xf32>
    %coarse = mhlo.reduce_precision %c, format = e5m10 : tensor<2x4xf32>
    %pair = stablehlo.tuple %turned, %coarse : tuple<tensor<3x2xf32>, tensor<2x4xf32>>
    %second = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<3x2xf32>, tensor<2x4xf32>>) -> tensor<2x4xf32>
    %sharded = stablehlo.custom_call @Sharding(%second) {backend_config = "", mhlo.sharding = "{replicated}"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %1 = stablehlo.composite "my.erf" %sharded {composite_attributes = {approximate = false}, decomposition = @"<lambda>", version = 1 : i32} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    return %less, %1 : tensor<4x3xi1>, tensor<2x4xf32> loc(#loc)
  } loc(#loc)
  func.func private @silu(%x: tensor<4x5xf32>) -> (tensor<4x5xf32>, tensor<4x5xf32>) {
    %2 = stablehlo.logistic %x {result_accuracy = #stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>} : tensor<4x5xf32>
    %3 = stablehlo.multiply %x, %2 : tensor<4x5xf32>
    return %3, %2 : tensor<4x5xf32>, tensor<4x5xf32>
  }
  func.func private @"<lambda>"(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
    %0 = chlo.erf %x : tensor<2x4xf32> -> tensor<2x4xf32>
    func.return %0 : tensor<2x4xf32>
  }
  func.func private @unreached(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = stablehlo.while(%i = %x) : tensor<4xf32>
    cond {
      %1 = stablehlo.constant dense_resource<__elided__> : tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      stablehlo.return %i : tensor<4xf32>
    }
    return %0 : tensor<4xf32>
  }
  func.func private @declared(tensor<4xf32>) -> tensor<4xf32>
} loc(#loc)
#loc = loc(unknown)
{-# dialect_resources: { builtin: { } } #-}
