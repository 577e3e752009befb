kernel:
  doc: >-
    One kernel, whose `body` holds the primitives that it fuses. `strides` lays out its operands and then
    its results. A matmul whose second operand is a weight reads it in panels of width `packed`.
  operands: ["operands*"]
  attrs: {op_name: str, kernel_name: str, kernel_key: any, strides: any, packed: [int, 0]}
  regions: [body]

copy:
  doc: Puts a value in a buffer of its own.
  operands: [x]
  traits: [elementwise, nondifferentiable]
  samples: [{x: "n, 19"}]

tile:
  doc: >-
    Runs `body` on tiles, in parallel. Along each tiled dimension there are `extents` units, `steps` at a
    time, and the body calls a tile's count `counts`. For each operand and then each result, `cuts` gives
    one (axis, elements per unit) or null per dimension. A result that is not cut is a sum: the body takes
    its running total as one more input.
  operands: ["operands*"]
  attrs: {extents: any, steps: any, counts: any, cuts: any, strides: [any, null]}
  regions: [body]
