// Dots around operations that dotrt lacks.
func.func @main(%x: tensor<2x3xf32> loc("p['x']")) -> tensor<3x3xf32> {
  %0:2 = "chlo.scan"(%x, %x) <{dimension = 0 : i64}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<2x3xf32>, tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>)
  %1 = stablehlo.dot_general %0#1, %x, contracting_dims = [0] x [0]
      : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<3x3xf32>
  %2 = stablehlo.cholesky %1, lower = true : tensor<3x3xf32>
  return %2 : tensor<3x3xf32>
}

func.func private @inner(%x: tensor<5xf32>) -> tensor<f32> {
  %1 = stablehlo.dot %x, %x : (tensor<5xf32>, tensor<5xf32>) -> tensor<f32>
  return %1 : tensor<f32>
}
