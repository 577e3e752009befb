_binary: &binary
  operands: [x1, x2]
  dtypes: float
  samples: [{x1: "n, 19", x2: "n, 19"}, {x1: "n, 1", x2: "m"}]
_division: &division
  operands: [x1, x2]
  dtypes: numeric
  samples:
    - {x1: {shape: "n, 19", domain: [-9, 9]}, x2: {shape: "n, 19", domain: [1, 3]}}
    - {x1: {shape: "n, 19", dtype: int32, domain: [-50, 50]}, x2: {shape: "19", dtype: int32, domain: [-7, -1]}}

floor_divide:
  <<: *division
  doc: "`x1 // x2`: the quotient, rounded down."
  traits: [elementwise, nondifferentiable, widens, may_fail]

remainder:
  <<: *division
  doc: "`x1 % x2`, with the sign of `x2`."
  traits: [elementwise, widens, may_fail]

sign:
  doc: "-1, 0 or 1, and NaN for NaN."
  operands: [x]
  dtypes: numeric
  traits: [elementwise, nondifferentiable]
  samples: [{x: "n, 19"}]

copysign: {<<: *binary, doc: The magnitude of `x1` with the sign bit of `x2`., traits: [elementwise]}
nextafter: {<<: *binary, doc: The float next to `x1` in the direction of `x2`., traits: [elementwise]}

clip:
  doc: "`x` limited to the range from `min` to `max`. NaN passes on. At a bound, the slope in `x` is 1."
  operands: [x, "min?", "max?"]
  traits: [elementwise]
  samples:
    - {x: "n, 19", min: {shape: "19", domain: [-1, -0.5]}, max: {shape: "n, 1", domain: [0.5, 1]}}
    - {x: "n, 19", max: ""}
