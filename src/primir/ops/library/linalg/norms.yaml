vector_norm:
  doc: >-
    The norm of order `ord` over `axis`. Its derivative is 0 where it has none, at zeros, as in PyTorch.
  operands: [x]
  attrs: {axis: [axes, null], keepdims: [bool, false], ord: [float, 2]}
  dtypes: float
  traits: [reduction, batched, widens]
  samples:
    - {x: "n, 37", axis: -1}
    - {x: "n, m", ord: 1, keepdims: true}
    - {x: "5, n", axis: 0, ord: .inf}
    - {x: "n, 3", axis: 1, ord: 3}
