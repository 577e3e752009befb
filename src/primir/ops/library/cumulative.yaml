running_product:
  doc: The product of each element and those before it along `axis`.
  primitive: true
  namespace: internal
  operands: [x]
  attrs: {axis: axis}
  dtypes: numeric
  traits: [batched]
  domain: [0.7, 1.3]
  samples: [{x: "n, 19", axis: 0}, {x: "n, m", axis: 1}]
