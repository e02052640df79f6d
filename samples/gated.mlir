// A gated feed-forward block, in StableHLO as JAX prints it. The transposes cost no copy.
module @gated {
  func.func public @main(%x: tensor<16x256xbf16>, %gate: tensor<512x256xbf16>, %up: tensor<512x256xbf16>, %down: tensor<256x512xbf16>) -> tensor<16x256xbf16> {
    %gate_t = stablehlo.transpose %gate, dims = [1, 0] : (tensor<512x256xbf16>) -> tensor<256x512xbf16>
    %gates = stablehlo.dot_general %x, %gate_t, contracting_dims = [1] x [0] : (tensor<16x256xbf16>, tensor<256x512xbf16>) -> tensor<16x512xbf16>
    %values = stablehlo.dot_general %x, %up, contracting_dims = [1] x [1] : (tensor<16x256xbf16>, tensor<512x256xbf16>) -> tensor<16x512xbf16>
    %open = stablehlo.logistic %gates : tensor<16x512xbf16>
    %hidden = stablehlo.multiply %open, %values : tensor<16x512xbf16>
    %change = stablehlo.dot_general %hidden, %down, contracting_dims = [1] x [1] : (tensor<16x512xbf16>, tensor<256x512xbf16>) -> tensor<16x256xbf16>
    %y = stablehlo.add %x, %change : tensor<16x256xbf16>
    return %y : tensor<16x256xbf16>
  }
}
