kernel:
  doc: >-
    One kernel, whose `body` holds the primitives that it fuses. `strides` lays out its operands and then
    its results. A matmul whose second operand is a weight reads it in panels of width `packed`.
    `inplace` pairs a result with an operand whose buffer it may take.
  operands: ["operands*"]
  attrs: {op_name: str, kernel_name: str, kernel_key: any, strides: any, packed: [int, 0], inplace: [any, []]}
  regions: [body]

copy:
  doc: Puts a value in a buffer of its own.
  operands: [x]
  traits: [elementwise, nondifferentiable]
  samples: [{x: "n, 19"}]

tile:
  doc: >-
    Runs `body` on tiles of `step` units, out of `extent`. The body calls a tile's units `binds`. For each
    operand and then each result, `cuts` gives (axis, elements per unit), or null. An operand that is not cut
    is read whole. A result that is not cut holds one partial sum for each of the `chunks` of tiles, and the
    body takes its running total as one more input. If `transposed`, the body's scratch has units innermost.
  operands: ["operands*"]
  attrs:
    {extent: size, step: size, binds: size, chunks: size, cuts: any, transposed: bool, strides: [any, null]}
  regions: [body]
