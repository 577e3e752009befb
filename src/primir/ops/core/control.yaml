_control: &control {primitive: true, operands: ["operands*"], promote: []}

cond:
  <<: *control
  doc: Runs one of two regions on the operands after the first, which is a boolean scalar.
  regions: [if_true, if_false]

while_loop:
  <<: *control
  doc: Repeats `body` while `test` holds. The operands are `carried` values, then ones that stay the same.
  attrs: {carried: int}
  regions: [test, body]

scan:
  <<: *control
  doc: >-
    Runs `body` `length` times. The operands are `carried` values, then `scanned` ones that give a slice
    to each step, then ones that stay the same. What the body gives beyond the carried values is stacked.
  attrs: {carried: int, scanned: int, length: size, reverse: bool}
  regions: [body]

call:
  <<: *control
  doc: >-
    Runs `body`. It is differentiated by its `rule`, if it has one, and otherwise as a checkpoint, which
    the backward pass computes again.
  attrs: {rule: any}
  regions: [body]
