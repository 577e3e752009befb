all_reduce:
  doc: Combines the ranks' arrays element by element. `op` is sum, prod, max or min.
  operands: [x]
  attrs: {op: [str, sum]}
  traits: [ordered, batched]

all_gather:
  doc: Joins the ranks' arrays along `axis`, where the result has `size` elements.
  operands: [x]
  attrs: {axis: [axis, 0], size: size}
  traits: [ordered, batched, linear]

reduce_scatter:
  doc: Sums the ranks' arrays, and gives each in turn the next `size` elements along `axis`.
  operands: [x]
  attrs: {axis: [axis, 0], size: size}
  dtypes: numeric
  traits: [ordered, batched, linear]

broadcast:
  doc: The array of the rank `root`.
  operands: [x]
  attrs: {root: [int, 0]}
  traits: [ordered, batched, linear]

sum_at:
  doc: The sum of the ranks' arrays on the rank `root`, and zeros on the others. It is the transpose of a broadcast.
  operands: [x]
  attrs: {root: int}
  traits: [ordered, batched, linear]

send:
  doc: Starts sending `x` to the rank `destination`. Gives a zero, through which gradients come back.
  operands: [x]
  attrs: {destination: int}
  traits: [ordered, linear]

recv:
  doc: >-
    The next array from the rank `source`, which has the type of `like`. Its gradient is sent back if
    `like` or `after` is being differentiated.
  operands: [like, "after?"]
  attrs: {source: int}
  signature: [like, source, after]
  promote: []
  traits: [ordered, linear]
