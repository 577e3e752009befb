_view: &view {primitive: true, operands: [x], traits: [view, linear, exact, batched]}

reshape:
  <<: *view
  doc: The same elements in another shape. One size may be -1.
  attrs: {shape: shape}
  samples: [{x: "n, 6", shape: [n, 2, 3]}, {x: "n, m, 2", shape: [n*m, 2]}, {x: "4, 3", shape: [-1]}]

permute_dims:
  <<: *view
  doc: Reorders the axes.
  attrs: {axes: permutation}
  samples: [{x: "n, m", axes: [1, 0]}, {x: "n, 3, 20", axes: [2, 0, 1]}]

broadcast_to:
  <<: *view
  doc: Repeats along new leading axes, and along axes whose size is, or turns out to be, 1.
  attrs: {shape: shape}
  traits: [view, linear]
  samples: [{x: "n, 1", shape: [m, n, 5]}, {x: "", shape: [n]}]

slice_axis:
  <<: *view
  doc: Takes `size` elements along `axis`, from `start` and `step` apart.
  namespace: internal
  attrs: {axis: axis, start: size, step: int, size: size}
  samples:
    - {x: "n, 9", axis: 1, start: 1, step: 3, size: 3}
    - {x: "7, n", axis: 0, start: 5, step: -2, size: 3}

windows:
  <<: *view
  doc: Replaces `axis` by two, the positions of a sliding window and the elements in it.
  namespace: internal
  attrs: {axis: axis, size: int, step: [int, 1], dilation: [int, 1]}
  samples:
    - {x: "n, 11", axis: 1, size: 3, step: 2, dilation: 2}
    - {x: "20, n", axis: 0, size: 18}
    - {x: "n, m", axis: 1, size: 2, step: 2}

sum_to:
  doc: Undoes a broadcast of equal rank by summing the axes whose target size turns out to be 1.
  primitive: true
  namespace: internal
  operands: [x]
  attrs: {shape: shape}
  dtypes: float
  traits: [linear, batched]
  samples: [{x: "n, 3", shape: [1, 3]}]

concat:
  doc: Joins tensors along an existing axis.
  primitive: true
  operands: ["arrays*"]
  attrs: {axis: [axis, 0]}
  traits: [linear, exact, batched]
  samples:
    - {arrays: ["n, 3", "m, 3"]}
    - {arrays: ["n, 1", "n, 20", "n, m"], axis: -1}
    - {arrays: ["n, 1", "n, 1"], axis: 1}
