resample:
  doc: >-
    Reads `axis` at fractional `positions`, through a linear or cubic `filter` with `radius` taps on each side.
    A `scale` below 1 widens the filter against aliasing. Taps past an end read the edge, or with
    `exclude_outside` count for nothing.
  operands: [x, positions, "scale?"]
  attrs: {axis: axis, filter: str, radius: size, sharpness: [float, -0.75], exclude_outside: [bool, false]}
  promote: [x]
  dtypes: float
  traits: [widens]
  samples:
    - {x: "n, 9", positions: {shape: m, domain: [0, 8]}, axis: 1, filter: linear, radius: 1}
    - x: "9, n"
      positions: {shape: m, domain: [0, 8]}
      scale: {shape: "", domain: [0.7, 0.9]}
      axis: 0
      filter: cubic
      radius: 3
      exclude_outside: true

grid_sample:
  doc: >-
    Reads (batch, channels, *space) at the points of `grid`, whose coordinates run from -1 to 1, last axis
    first. `mode` is bilinear, nearest or bicubic, and `padding_mode` zeros, border or reflection.
  namespace: nn
  operands: [input, grid]
  attrs: {mode: [str, bilinear], padding_mode: [str, zeros], align_corners: [bool, false]}
  promote: [input]
  dtypes: float
  traits: [widens]
  samples:
    - {input: "n, 2, 3, 4", grid: {shape: "n, m, 2, 2", domain: [-1.2, 1.2]}}
    - {input: "n, 2, 5", grid: "n, m, 1", mode: bicubic, padding_mode: reflection, align_corners: true}

deformable_convolution:
  doc: >-
    A convolution in which each tap moves by its own `offset` and is weighted by `mask`. The padding is
    `before` each axis; the output has the size of `offset`.
  operands: [x, weight, offset, "mask?"]
  attrs: {stride: ints, before: ints, dilation: ints, groups: [int, 1], offset_groups: [int, 1]}
  dtypes: float
  traits: [widens]
  samples: [{x: "n, 2, 6", weight: "3, 2, 2", offset: "n, 2, 5", stride: [1], before: [0], dilation: [1]}]
