standardize:
  doc: Divides by the root mean square over `axis`. With `center`, it first subtracts the mean.
  namespace: internal
  operands: [input]
  attrs: {axis: axes, eps: float, center: [bool, true]}
  dtypes: float
  traits: [batched, widens]
  samples: [{input: "n, 37", axis: -1, eps: 1.0e-5}, {input: "7, n, 3", axis: [0, 2], eps: 0.1, center: false}]

layer_norm:
  doc: Gives the trailing axes, of `normalized_shape`, mean 0 and variance 1. Then scales and shifts.
  operands: [input, "weight?", "bias?"]
  attrs: {normalized_shape: shape, eps: [float, 1.0e-5]}
  signature: [input, normalized_shape, weight, bias, eps]
  dtypes: float
  traits: [widens]
  samples:
    - {input: "n, 37", normalized_shape: [37], weight: "37", bias: "37"}
    - {input: "n, 3, 5", normalized_shape: [3, 5]}

rms_norm:
  doc: >-
    Divides by the root mean square over the trailing axes, of `normalized_shape`, and scales.
    `eps` defaults to the precision of the dtype that it computes in.
  operands: [input, "weight?"]
  attrs: {normalized_shape: shape, eps: [float, null]}
  signature: [input, normalized_shape, weight, eps]
  dtypes: float
  traits: [widens]
  samples: [{input: "n, 37", normalized_shape: [37], weight: "37"}, {input: "n, 3, 5", normalized_shape: [3, 5], eps: 0.1}]
