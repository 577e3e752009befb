_reduction: &reduction
  primitive: true
  operands: [x]
  attrs: {axis: [axes, null], keepdims: [bool, false]}
  traits: [reduction, batched]
  samples:
    - {x: "n, 37", axis: -1}
    - {x: "37, n", axis: 0, keepdims: true}
    - {x: "3, n, 5", axis: [0, 2]}
    - {x: "n, m"}

sum: {<<: *reduction, doc: The sum over `axis`., traits: [reduction, batched, linear, exact]}
prod: {<<: *reduction, doc: The product over `axis`., traits: [reduction, batched, exact], domain: [0.8, 1.2]}
max: {<<: *reduction, doc: "The largest element over `axis`, or NaN if any is."}
min: {<<: *reduction, doc: "The smallest element over `axis`, or NaN if any is."}

running_sum:
  doc: The sum of each element and those before it along `axis`.
  primitive: true
  namespace: internal
  operands: [x]
  attrs: {axis: axis}
  dtypes: numeric
  traits: [linear, batched]
  samples: [{x: "n, 19", axis: 0}, {x: "n, m", axis: 1}]

sort_order:
  doc: The indices that sort the last axis, stably, with NaN last.
  primitive: true
  namespace: internal
  operands: [x]
  traits: [batched]
  samples: [{x: "n, 37"}, {x: "m"}]
