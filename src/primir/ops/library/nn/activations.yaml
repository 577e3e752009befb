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
