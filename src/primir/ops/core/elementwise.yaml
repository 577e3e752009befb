_unary: &unary {primitive: true, operands: [x], samples: [{x: "n, 19"}]}
_binary: &binary
  primitive: true
  operands: [x1, x2]
  samples: [{x1: "n, 19", x2: "n, 19"}, {x1: "n, 1", x2: "m"}]
_function: &function {<<: *unary, dtypes: float, traits: [elementwise]}
_rounding: &rounding {<<: *unary, dtypes: float, traits: [elementwise, exact, nondifferentiable]}
_symmetric_test: &symmetric_test {<<: *binary, traits: [elementwise, exact, predicate, commutative]}
_order_test: &order_test {<<: *binary, traits: [elementwise, exact, predicate]}
_logic: &logic {<<: *binary, dtypes: bits, traits: [elementwise, exact, commutative]}
_shift: &shift {<<: *binary, dtypes: integer, traits: [elementwise, exact], domain: [0, 70]}

add: {<<: *binary, doc: "`x1 + x2`.", traits: [elementwise, exact, commutative, contracts]}
subtract: {<<: *binary, doc: "`x1 - x2`.", dtypes: numeric, traits: [elementwise, exact, contracts]}
multiply: {<<: *binary, doc: "`x1 * x2`.", traits: [elementwise, exact, commutative]}
divide: {<<: *binary, doc: "`x1 / x2`, as floats.", dtypes: float, traits: [elementwise, exact], domain: [0.5, 3]}
negative: {<<: *unary, doc: "`-x`.", dtypes: numeric, traits: [elementwise, exact, linear]}
abs: {<<: *unary, doc: The absolute value., traits: [elementwise, exact]}
maximum: {<<: *binary, doc: "The larger of two, or NaN if either is.", traits: [elementwise, exact]}
minimum: {<<: *binary, doc: "The smaller of two, or NaN if either is.", traits: [elementwise, exact]}

fma:
  doc: "`x1 * x2 + x3`, rounded once."
  primitive: true
  namespace: internal
  operands: [x1, x2, x3]
  dtypes: float
  traits: [elementwise, commutative]
  samples: [{x1: "n, 19", x2: "19", x3: "n, 1"}]

truncate_divide:
  <<: *binary
  doc: Integer division that rounds towards zero.
  namespace: internal
  dtypes: integer
  traits: [elementwise, exact, may_fail]
  domain: [1, 50]

fmod:
  <<: *binary
  doc: The remainder of a float division that rounds towards zero.
  namespace: internal
  dtypes: float
  traits: [elementwise, exact]
  domain: [0.5, 9]

pow: {<<: *binary, doc: "`x1 ** x2`.", dtypes: numeric, traits: [elementwise, may_fail], domain: [0.5, 3]}
atan2: {<<: *binary, doc: "The angle of the point (`x2`, `x1`).", dtypes: float, traits: [elementwise], domain: [0.2, 2]}
sqrt: {<<: *function, doc: The square root., traits: [elementwise, exact], domain: [0.5, 4]}
exp: {<<: *function, doc: The exponential.}
expm1: {<<: *function, doc: "`exp(x) - 1`, accurate near 0."}
log: {<<: *function, doc: The natural logarithm., domain: [0.5, 4]}
log1p: {<<: *function, doc: "`log(1 + x)`, accurate near 0.", domain: [-0.5, 4]}
sin: {<<: *function, doc: The sine.}
cos: {<<: *function, doc: The cosine.}
tanh: {<<: *function, doc: The hyperbolic tangent.}
erf: {<<: *function, doc: The error function.}

floor: {<<: *rounding, doc: Rounds down.}
ceil: {<<: *rounding, doc: Rounds up.}
trunc: {<<: *rounding, doc: Rounds towards zero.}
round: {<<: *rounding, doc: "Rounds to the nearest integer, and ties to even."}

equal: {<<: *symmetric_test, doc: "`x1 == x2`."}
not_equal: {<<: *symmetric_test, doc: "`x1 != x2`."}
less: {<<: *order_test, doc: "`x1 < x2`."}
less_equal: {<<: *order_test, doc: "`x1 <= x2`."}

bitwise_and: {<<: *logic, doc: "`x1 & x2`."}
bitwise_or: {<<: *logic, doc: "`x1 | x2`."}
bitwise_xor: {<<: *logic, doc: "`x1 ^ x2`."}
bitwise_invert: {<<: *unary, doc: "`~x`.", dtypes: bits, traits: [elementwise, exact]}
bitwise_left_shift: {<<: *shift, doc: "`x1 << x2`. A shift past the width gives 0."}
bitwise_right_shift: {<<: *shift, doc: "`x1 >> x2`. A shift past the width gives 0 or -1."}

where:
  doc: "`x1` where `condition` holds, else `x2`."
  primitive: true
  operands: [condition, x1, x2]
  promote: [x1, x2]
  traits: [elementwise, exact, linear]
  samples: [{condition: {shape: "n, 19", dtype: bool}, x1: "n, 19", x2: "19"}]

astype:
  <<: *unary
  doc: Converts to `dtype`. Floats saturate when they become integers, and NaN becomes 0.
  attrs: {dtype: dtype}
  traits: [elementwise, exact, linear]
  samples:
    - {x: "n, 19", dtype: float64}
    - {x: "n, 19", dtype: int32}
    - {x: "n, 19", dtype: uint8}
    - {x: "n, 19", dtype: bool}
    - {x: "n, 19", dtype: bfloat16}
    - {x: "n, 19", dtype: float16}

bitcast:
  <<: *unary
  doc: Reads the same bits as another dtype of equal width.
  namespace: internal
  attrs: {dtype: dtype}
  traits: [elementwise, nondifferentiable]
  samples: [{x: {shape: "n, 19", dtype: float32}, dtype: uint32}]

stop_gradient:
  <<: *unary
  doc: "`x`, with a derivative of zero."
  namespace: internal
  traits: [elementwise, exact, nondifferentiable]
