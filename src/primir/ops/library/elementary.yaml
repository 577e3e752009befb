_function: &function {operands: [x], dtypes: float, traits: [elementwise, widens], samples: [{x: "n, 19"}]}
_binary: &binary
  <<: *function
  operands: [x1, x2]
  samples: [{x1: "n, 19", x2: "n, 19"}, {x1: "n, 1", x2: "m"}]

log2: {<<: *function, doc: The logarithm to base 2., domain: [0.5, 9]}
log10: {<<: *function, doc: The logarithm to base 10., domain: [0.5, 9]}
tan: {<<: *function, doc: The tangent., domain: [-1.2, 1.2]}
asin: {<<: *function, doc: The inverse sine., domain: [-0.8, 0.8]}
acos: {<<: *function, doc: The inverse cosine., domain: [-0.8, 0.8]}
atan: {<<: *function, doc: The inverse tangent.}
sinh: {<<: *function, doc: The hyperbolic sine.}
cosh: {<<: *function, doc: The hyperbolic cosine.}
asinh: {<<: *function, doc: The inverse hyperbolic sine.}
acosh: {<<: *function, doc: The inverse hyperbolic cosine., domain: [1.3, 5]}
atanh: {<<: *function, doc: The inverse hyperbolic tangent., domain: [-0.8, 0.8]}

hypot: {<<: *binary, doc: "`sqrt(x1**2 + x2**2)`, without overflow or underflow.", domain: [0.3, 3]}
logaddexp: {<<: *binary, doc: "`log(exp(x1) + exp(x2))`, without overflow."}
