window_pool:
  doc: >-
    Pools windows under any padding and dilation. `reduction` is max, sum, mean, padded_mean, which counts the
    padding, or argmax, which gives positions in the flattened spatial axes.
  operands: [x]
  attrs: {reduction: str, kernel: ints, stride: ints, dilation: ints, before: any, after: any, ceil_mode: [bool, false]}
  dtypes: float
  promote: []
  traits: [widens]
  samples:
    - {x: "n, 2, m + 4", reduction: mean, kernel: [3], stride: [2], dilation: [2], before: [0], after: [2], ceil_mode: true}
    - {x: "n, 2, 4, 5", reduction: max, kernel: [2, 2], stride: [1, 2], dilation: [1, 1], before: [1, 0], after: [0, 1]}

response_norm:
  doc: Divides by `(bias + alpha * m) ** beta`, where m is the mean square over `size` neighbouring channels.
  operands: [x]
  attrs: {size: int, alpha: float, beta: float, bias: float}
  dtypes: float
  traits: [widens]
  samples: [{x: "n, 7, m", size: 3, alpha: 0.1, beta: 0.75, bias: 1}]
