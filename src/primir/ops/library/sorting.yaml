sort_values:
  doc: The elements in the order that `sort_order` gives.
  primitive: true
  namespace: internal
  operands: [x]
  traits: [batched]
  samples: [{x: "n, 37"}, {x: "m"}]

top_order:
  doc: The indices of the `k` largest elements along `axis`, or smallest, in the order of a stable sort.
  namespace: internal
  operands: [x]
  attrs: {axis: axis, k: size, largest: bool}
  traits: [batched]
  samples:
    - {x: "n, 37", axis: 1, k: 3, largest: true}
    - {x: "m + 2, n", axis: 0, k: 2, largest: false}
    - {x: "n, m", axis: 1, k: m, largest: true}
