// A counted loop that reads a value from around it, indexing by data, and a reducer of two arrays.
func.func @main(%table: tensor<5x2xf32>, %rows: tensor<3xi32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %picked = "stablehlo.gather"(%table, %rows) <{
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    indices_are_sorted = false, slice_sizes = array<i64: 1, 2>
  }> : (tensor<5x2xf32>, tensor<3xi32>) -> tensor<3x2xf32>

  %loop:2 = stablehlo.while(%i = %zero, %x = %picked) : tensor<i32>, tensor<3x2xf32>
  cond {
    %more = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %row = "stablehlo.dynamic_slice"(%table, %i, %zero) <{slice_sizes = array<i64: 1, 2>}> : (tensor<5x2xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
    %y = stablehlo.dynamic_update_slice %x, %row, %i, %zero : (tensor<3x2xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<3x2xf32>
    %next = stablehlo.add %i, %two : tensor<i32>
    stablehlo.return %next, %y : tensor<i32>, tensor<3x2xf32>
  }

  %start = stablehlo.constant dense<0.0> : tensor<f32>
  %both:2 = "stablehlo.reduce"(%loop#1, %picked, %start, %start) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
    %sum = stablehlo.add %a, %c : tensor<f32>
    %most = stablehlo.maximum %b, %d : tensor<f32>
    stablehlo.return %sum, %most : tensor<f32>, tensor<f32>
  }) : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<f32>, tensor<f32>) -> (tensor<2xf32>, tensor<2xf32>)
  return %both#0, %both#1 : tensor<2xf32>, tensor<2xf32>
}
