// The mean over a bounded number of rows of x w + bias, and the row numbers.
func.func @main(%x: tensor<?x4xf32, #stablehlo.bounds<9, ?>>, %w: tensor<4x3xf32>, %bias: tensor<3xf32>)
    -> (tensor<3xf32>, tensor<?xi32, #stablehlo.bounds<9>>, tensor<?xf32>) {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<?x4xf32, #stablehlo.bounds<9, ?>>, tensor<4x3xf32>) -> tensor<?x3xf32, #stablehlo.type_extensions<bounds = [9, ?]>>
  %rows = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x4xf32, #stablehlo.bounds<9, ?>>) -> tensor<i32>

  // Three ways to broadcast: to the bound, to the bound and then cut, and to a computed shape.
  %whole = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<3xf32>) -> tensor<9x3xf32>
  %once = stablehlo.add %product, %whole : (tensor<?x3xf32, #stablehlo.bounds<9, ?>>, tensor<9x3xf32>) -> tensor<?x3xf32, #stablehlo.bounds<9, ?>>
  %cut = stablehlo.set_dimension_size %whole, %rows, dim = 0 : (tensor<9x3xf32>, tensor<i32>) -> tensor<?x3xf32, #stablehlo.bounds<9, ?>>
  %twice = stablehlo.add %once, %cut : tensor<?x3xf32, #stablehlo.bounds<9, ?>>
  %first = stablehlo.reshape %rows : (tensor<i32>) -> tensor<1xi32>
  %three = stablehlo.constant dense<3> : tensor<1xi32>
  %shape = stablehlo.concatenate %first, %three, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %spread = stablehlo.dynamic_broadcast_in_dim %bias, %shape, dims = [1] : (tensor<3xf32>, tensor<2xi32>) -> tensor<?x3xf32>
  %sum = stablehlo.subtract %twice, %spread : (tensor<?x3xf32, #stablehlo.bounds<9, ?>>, tensor<?x3xf32>) -> tensor<?x3xf32>

  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %total = stablehlo.reduce(%sum init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<?x3xf32>, tensor<f32>) -> tensor<3xf32>
  %count = stablehlo.convert %rows : (tensor<i32>) -> tensor<f32>
  %counts = stablehlo.broadcast_in_dim %count, dims = [] : (tensor<f32>) -> tensor<3xf32>
  %mean = stablehlo.divide %total, %counts : tensor<3xf32>

  %numbers = stablehlo.dynamic_iota %first, dim = 0 : (tensor<1xi32>) -> tensor<?xi32, #stablehlo.bounds<9>>
  %length = stablehlo.multiply %first, %three : tensor<1xi32>
  %flat = "stablehlo.dynamic_reshape"(%sum, %length) : (tensor<?x3xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %mean, %numbers, %flat : tensor<3xf32>, tensor<?xi32, #stablehlo.bounds<9>>, tensor<?xf32>
}
