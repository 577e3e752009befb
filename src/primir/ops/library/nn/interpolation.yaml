interpolate:
  doc: >-
    Resizes the axes after batch and channels, to `size` or by `scale_factor`.
    `mode` is nearest, nearest-exact, linear, bilinear, trilinear, bicubic or area.
  operands: [input]
  attrs:
    size: [shape, null]
    scale_factor: [any, null]
    mode: [str, nearest]
    align_corners: [bool, null]
    recompute_scale_factor: [bool, null]
  traits: [widens]
  samples:
    - {input: "n, 2, m + 1", scale_factor: 2}
    - {input: {shape: "n, 2, m + 1", dtype: float64}, size: [5], mode: linear, align_corners: true}
    - {input: {shape: "n, 2, 3, 5", dtype: float64}, scale_factor: 1.5, mode: bilinear}
    - {input: {shape: "n, 1, 4, 3", dtype: float64}, size: [3, 7], mode: bicubic}
