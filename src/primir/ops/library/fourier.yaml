fourier_transform:
  doc: >-
    The first `bins` of the discrete Fourier transform of `length` points, along the axis before the last.
    The last axis holds a real part, or a real and an imaginary one. It takes time quadratic in `length`.
  operands: [x]
  attrs: {length: size, bins: size, inverse: [bool, false]}
  dtypes: float
  traits: [widens, batched]
  samples: [{x: "n, 7, 1", length: 8, bins: 5}, {x: "m + 1, 2", length: "m + 1", bins: "m + 1", inverse: true}]
