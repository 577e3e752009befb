_symbolic: &symbolic {shape: "n, m, m", domain: [-1, 1], diagonal: 9}
_tiny: &tiny {shape: "n, 3, 3", domain: [-1, 1], diagonal: 4}
_factorisation: &factorisation
  operands: [x]
  dtypes: float
  traits: [batched, widens]
  samples: [{x: *symbolic}, {x: *tiny}]

solve:
  doc: >-
    The solution of `a @ x = b` for a vector or matrices `b`, by elimination with partial pivoting.
    A singular matrix gives infinities or NaN.
  operands: [a, b]
  dtypes: float
  traits: [widens]
  samples: [{a: *symbolic, b: "n, m, 2"}, {a: *tiny, b: "3"}]

solve_triangular:
  doc: >-
    The solution of `a @ x = b`, or of `a.mT @ x = b` with `trans`, that reads one triangle of `a`.
    With `unit_diagonal` the diagonal counts as ones.
  operands: [a, b]
  attrs: {lower: [bool, false], unit_diagonal: [bool, false]}
  dtypes: float
  traits: [widens]
  samples: [{a: *symbolic, b: "n, m, 2"}, {a: *tiny, b: "n, 3, m", lower: true, unit_diagonal: true}]

inv:
  <<: *factorisation
  doc: The inverse. A singular matrix gives infinities or NaN.

det:
  <<: *factorisation
  doc: >-
    The determinant. Its derivatives are right at any rank. Beyond 4×4, those past the first go through
    all minors, and those of `slogdet` are much cheaper.
  samples: [{x: {shape: "n, m, m", domain: [-0.2, 0.2], diagonal: 1}}, {x: {shape: "n, 3, 3", domain: [-1, 1]}}]

cofactors:
  <<: *factorisation
  doc: The signed minors, which are the gradient of the determinant.
  namespace: internal
  samples: [{x: {shape: "2, 3, 3", domain: [-1, 1]}}]

slogdet:
  <<: *factorisation
  doc: The sign of the determinant, and the logarithm of its absolute value.
  results: [sign, logabsdet]

cholesky:
  <<: *factorisation
  doc: >-
    The lower triangular `L` with `L @ L.mT = x`. It reads the lower triangle only, so the gradient lies
    there too. With `upper`, both are transposed. A matrix that is not positive definite gives NaN.

qr:
  <<: *factorisation
  doc: >-
    `Q` with orthonormal columns and upper triangular `R`, whose product is `x`. `mode` is reduced or
    complete, or r for `R` alone.
  attrs: {mode: [str, reduced]}
  results: [Q, R]
  samples: [{x: *symbolic}, {x: {shape: "n, 4, 2", diagonal: 5}, mode: complete}, {x: {shape: "2, m", diagonal: 5}}]
