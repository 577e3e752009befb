_reduction: &reduction
  operands: [x]
  attrs: {axis: [axes, null], keepdims: [bool, false]}
  dtypes: float
  traits: [reduction, batched, widens]
  samples: [{x: "n, 37", axis: -1}, {x: "5, n", axis: 0, keepdims: true}, {x: "3, n, 5", axis: [0, 2]}]
_spread: &spread
  <<: *reduction
  attrs: {axis: [axes, null], correction: [float, 0.0], keepdims: [bool, false]}
  samples: [{x: "n, 37", axis: -1}, {x: "5, n", axis: 0, correction: 1, keepdims: true}]

mean: {<<: *reduction, doc: The mean over `axis`., traits: [reduction, batched, linear, widens]}
var: {<<: *spread, doc: "The variance over `axis`: squared deviations, summed and divided by `count - correction`."}
std: {<<: *spread, doc: "The square root of `var`. Where it is 0, so is its slope."}
logsumexp: {<<: *reduction, doc: "`log(sum(exp(x)))` over `axis`, without overflow."}
