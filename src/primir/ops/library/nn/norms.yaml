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

group_norm:
  doc: Normalises each example over each of `num_groups` groups of channels. Then scales and shifts each channel.
  operands: [input, "weight?", "bias?"]
  attrs: {num_groups: int, eps: [float, 1.0e-5]}
  signature: [input, num_groups, weight, bias, eps]
  dtypes: float
  traits: [widens]
  samples: [{input: "n, 6, 5", num_groups: 2, weight: "6", bias: "6"}]

batch_norm:
  doc: >-
    Normalises each channel, by the running statistics or, in `training`, by those of the batch.
    Nothing changes in place, so in training the running statistics are None; `update_running_stats` moves them.
  operands: &channel_operands [input, "running_mean?", "running_var?", "weight?", "bias?"]
  attrs: {training: [bool, false], momentum: [float, 0.1], eps: [float, 1.0e-5]}
  dtypes: float
  traits: [widens]
  domain: [0.5, 3]
  samples:
    - {input: "n, 3, m", running_mean: "3", running_var: "3", weight: "3", bias: "3"}
    - {input: "5, n, 4", weight: n, training: true}

instance_norm:
  doc: Normalises each channel of each example, by its own statistics or else by the running ones.
  operands: *channel_operands
  attrs: {use_input_stats: [bool, true], momentum: [float, 0.1], eps: [float, 1.0e-5]}
  dtypes: float
  traits: [widens]
  samples: [{input: "n, 3, 4, 5", weight: "3", bias: "3"}]

normalize:
  doc: Divides by the `p`-norm over `axis`, or by `eps` if that is larger.
  operands: [input]
  attrs: {p: [float, 2.0], axis: [axes, 1], eps: [float, 1.0e-12]}
  dtypes: float
  traits: [batched, widens]
  samples: [{input: "n, 19"}, {input: "5, n", p: 3, axis: 0}]

cosine_similarity:
  doc: The cosine of the angle between vectors along `axis`. A norm below `eps` counts as `eps`.
  operands: [x1, x2]
  attrs: {axis: [int, 1], eps: [float, 1.0e-8]}
  dtypes: float
  traits: [widens]
  samples: [{x1: "n, 19", x2: "1, 19"}]
