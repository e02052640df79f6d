// What torch-xla, torch-mlir, ZML and Shardy leave among StableHLO's operations.
sdy.mesh @mesh = <["rows"=1]>

func.func @main(%x: tensor<2x3xf32> loc("x")) -> (tensor<3x2xf32>, tensor<2x3xf32>, tensor<3xi64>) {
  %w = stablehlo.constant dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>
  %alpha = arith.constant dense<10> : tensor<i64>
  %ten = stablehlo.convert %alpha : (tensor<i64>) -> tensor<f32>
  %scaled = chlo.broadcast_multiply %x, %w : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %hinted = sdy.sharding_constraint %scaled <@mesh, [{"rows", ?}p1, {}]> : tensor<2x3xf32>
  sdy.sharding_group %hinted group_id=0 : tensor<2x3xf32>
  %turned = stablehlo.transpose %hinted, dims = [1, 0]
      {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[3,2]{0,1}"}
      : (tensor<2x3xf32>) -> tensor<3x2xf32>

  %shifted = sdy.manual_computation(%x, %ten) in_shardings=[<@mesh, [{"rows"}, {}]>, <@mesh, []>]
      out_shardings=[<@mesh, [{"rows"}, {}]>] manual_axes={"rows"}
      (%a: tensor<2x3xf32>, %b: tensor<f32>) {
    %sum = chlo.broadcast_add %a, %b : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
    sdy.return %sum : tensor<2x3xf32>
  } : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>

  %one = arith.constant 1 : index
  %dim = tensor.dim %x, %one : tensor<2x3xf32>
  %size = arith.index_cast %dim : index to i64
  %sizes = tensor.from_elements %size : tensor<1xi64>
  %range = stablehlo.dynamic_iota %sizes, dim = 0 : (tensor<1xi64>) -> tensor<3xi64>
  return %turned, %shifted, %range : tensor<3x2xf32>, tensor<2x3xf32>, tensor<3xi64>
}

{-#
  dialect_resources: {
    builtin: {
      unused: "0x04000000",
      torch_tensor_3_torch.float32: "0x040000000000803F000000C00000003F"
    }
  },
  external_resources: { mlir_reproducer: { verify_each: true } }
#-}
