gather:
  doc: >-
    Looks up `x[*batch, *indices]`. With k index tensors of shape B + S, where B is the first `batch` axes,
    `x` has shape B + (k sizes) + R and the result B + S + R. Negative indices count from the end.
  primitive: true
  operands: [x, "indices*"]
  attrs: {batch: [leading, 0]}
  promote: [x]
  traits: [linear, exact, may_fail]
  samples:
    - {x: "7, m", indices: [{shape: "n, 3", dtype: int64, domain: [-7, 6]}]}
    - {x: "n, 5", indices: [{shape: "n, 20", dtype: int64, domain: [-5, 4]}], batch: 1}
    - x: "4, 3, 19"
      indices: [{shape: n, dtype: int64, domain: [0, 3]}, {shape: n, dtype: int64, domain: [0, 2]}]

scatter:
  doc: >-
    A copy of `x` in which the places that `gather` would read are combined with `updates`, in order.
    `mode` is set, add, max or min.
  primitive: true
  operands: [x, updates, "indices*"]
  attrs: {mode: str, batch: [leading, 0]}
  promote: [x, updates]
  traits: [batched, may_fail]
  samples:
    - {x: "7, m", updates: "n, m", indices: [{shape: n, dtype: int64, domain: [-7, 6]}], mode: add}
    - {x: "3, 19", updates: "n, 19", indices: [{shape: n, dtype: int64, domain: [0, 2]}], mode: set}
    - {x: "n, 5", updates: "n, 9", indices: [{shape: "n, 9", dtype: int64, domain: [0, 4]}], mode: max, batch: 1}
    - {x: "4", updates: "n", indices: [{shape: n, dtype: int64, domain: [0, 3]}], mode: min}
