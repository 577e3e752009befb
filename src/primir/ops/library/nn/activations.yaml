_exact: &exact {operands: [input], dtypes: float, traits: [elementwise], samples: [{input: "n, 19"}]}
_smooth: &smooth {<<: *exact, traits: [elementwise, widens]}

relu: {<<: *exact, doc: "`max(input, 0)`. Its slope at 0 is 0.", dtypes: numeric}
sigmoid: {<<: *smooth, doc: "`1 / (1 + exp(-input))`."}
silu: {<<: *smooth, doc: "`input * sigmoid(input)`."}

gelu:
  <<: *smooth
  doc: "`input` times its normal distribution function. `approximate` is none or tanh."
  attrs: {approximate: [str, none]}
  samples: [{input: "n, 19"}, {input: "n, 19", approximate: tanh}]

softplus:
  <<: *smooth
  doc: "`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is above `threshold`."
  attrs: {beta: [float, 1.0], threshold: [float, 20.0]}
  samples: [{input: "n, 19"}, {input: "n, 19", beta: 2.5}]

logsigmoid: {<<: *smooth, doc: "`log(sigmoid(input))`."}
softsign: {<<: *smooth, doc: "`input / (1 + abs(input))`."}
mish: {<<: *smooth, doc: "`input * tanh(softplus(input))`."}
selu: {<<: *smooth, doc: "`elu`, with the constants that keep mean 0 and variance 1."}
elu: {<<: *smooth, doc: "`input` above 0, else `alpha * expm1(input)`.", attrs: {alpha: [float, 1.0]}}
celu: {<<: *smooth, doc: "`input` above 0, else `alpha * expm1(input / alpha)`.", attrs: {alpha: [float, 1.0]}}

leaky_relu:
  <<: *smooth
  doc: "`input` above 0, else `negative_slope * input`."
  attrs: {negative_slope: [float, 0.01]}

hardtanh:
  <<: *exact
  doc: Clips to a range. Its slope at either end is 0.
  attrs: {min_val: [float, -1.0], max_val: [float, 1.0]}

hardsigmoid: {<<: *smooth, doc: "`relu6(input + 3) / 6`.", domain: [-5, 5]}
hardswish: {<<: *smooth, doc: "`input * hardsigmoid(input)`.", domain: [-5, 5]}
