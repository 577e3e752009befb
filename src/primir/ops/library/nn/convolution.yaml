_convolution: &convolution
  operands: [input, weight, "bias?"]
  attrs: {stride: [ints, 1], padding: [any, 0], dilation: [ints, 1], groups: [int, 1]}
  dtypes: numeric
  traits: [widens]
_transposed: &transposed
  <<: *convolution
  attrs: {stride: [ints, 1], padding: [ints, 0], output_padding: [ints, 0], groups: [int, 1], dilation: [ints, 1]}

conv1d:
  <<: *convolution
  doc: "`conv2d` over one spatial axis."
  samples: [{input: "n, 4, m + 3", weight: "6, 2, 3", bias: "6", stride: 2, padding: 1, groups: 2}]

conv2d:
  <<: *convolution
  doc: >-
    Cross-correlates (batch, channels, height, width) with (outputs, channels / groups, height, width).
    `padding` is same, valid, or for each axis a number or a pair (before, after).
  samples:
    - {input: "n, 3, 5, m + 1", weight: "4, 3, 2, 3", bias: "4", padding: same}
    - {input: "n, 3, 6, 7", weight: "6, 1, 2, 2", stride: [2, 1], dilation: [1, 2], groups: 3}

conv3d:
  <<: *convolution
  doc: "`conv2d` over three spatial axes."
  samples: [{input: "n, 2, 3, 3, 4", weight: "3, 2, 2, 1, 2"}]

conv_transpose1d:
  <<: *transposed
  doc: "`conv_transpose2d` over one spatial axis."
  samples: [{input: "n, 4, m + 1", weight: "4, 3, 3", bias: "6", stride: 2, padding: 1, output_padding: 1, groups: 2}]

conv_transpose2d:
  <<: *transposed
  doc: The transpose of `conv2d`, with a weight of shape (channels, outputs / groups, height, width).
  samples: [{input: "n, 3, 3, 4", weight: "3, 2, 2, 2", stride: 2}]

conv_transpose3d:
  <<: *transposed
  doc: "`conv_transpose2d` over three spatial axes."
  samples: [{input: "n, 2, 2, 2, 3", weight: "2, 3, 1, 2, 2"}]

correlate:
  doc: >-
    The core of every convolution: one batch axis and no bias. `windows` has (size, step, dilation, padding
    before, padding after) for each spatial axis.
  namespace: internal
  operands: [x, weight]
  attrs: {windows: any, groups: int}
  dtypes: numeric
  traits: [widens]
  samples:
    - {x: "n, 4, m + 3", weight: "6, 2, 3", windows: [[3, 1, 1, 3, 0]], groups: 2}
    - {x: "n, 3, 5, 6", weight: "3, 1, 3, 2", windows: [[3, 2, 1, 1, 1], [2, 2, 2, 0, 0]], groups: 3}
    - {x: "n, 5, 7", weight: "2, 5, 3", windows: [[3, 2, 1, 1, 1]], groups: 1}
