constant:
  doc: A literal. Its values, in row-major order, are numbers or symbolic sizes.
  primitive: true
  attrs: {values: any, type: any}
  traits: [literal]

weight:
  doc: Reads the array that the graph holds under `name`.
  primitive: true
  attrs: {name: str, type: any}

iota:
  doc: The integers from 0 up to `size`.
  primitive: true
  attrs: {size: size}
  samples: [{size: n}, {size: 37}]

require:
  doc: Checks a relation between two sizes when the program runs.
  primitive: true
  attrs: {left: size, kind: str, right: size, message: str}
  results: []
  traits: [sizing, may_fail]

bind_size:
  doc: Gives the symbol `binds` the value of an integer scalar. With `at_least`, any larger one will do.
  primitive: true
  operands: [x]
  attrs: {binds: size, at_least: [bool, false]}
  results: []
  traits: [sizing, may_fail]
