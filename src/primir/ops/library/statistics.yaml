mean:
  doc: The mean over `axis`.
  operands: [x]
  attrs: {axis: [axes, null], keepdims: [bool, false]}
  dtypes: float
  traits: [reduction, batched, linear, widens]
  samples: [{x: "n, 37", axis: -1}, {x: "5, n", axis: 0, keepdims: true}]
