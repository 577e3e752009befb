measure:
  doc: >-
    The sizes that depend on data in the results of the opaque op `op`, which takes the same operands and
    the (name, value) pairs in `attrs`.
  operands: ["operands*"]
  attrs: {op: str, attrs: any}
  traits: [nondifferentiable]
