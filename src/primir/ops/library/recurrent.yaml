_layer: &layer
  operands: [x, weight, recurrence, bias, hidden, "lengths?"]
  promote: [x, weight, recurrence, bias, hidden]
  results: [outputs, hidden]
  dtypes: float
  traits: [widens]
_lengths: &lengths {shape: n, dtype: int32, domain: [0, 4]}

rnn:
  <<: *layer
  doc: >-
    A recurrent layer over `x` of shape (steps, batch, inputs). `bias` holds that of `weight`, then that of
    `recurrence`. An activation is its name and its parameters. Past an item's length, its outputs are 0.
  attrs: {activations: [any, [[tanh]]], clip: [float, null], reverse: [bool, false]}
  domain: [-0.7, 0.7]
  samples: [{x: "m, n, 3", weight: "2, 3", recurrence: "2, 2", bias: "4", hidden: "n, 2", lengths: *lengths}]

gru:
  <<: *layer
  doc: "`rnn` with gated recurrent units, in the order update, reset, candidate."
  attrs:
    activations: [any, [[sigmoid], [tanh]]]
    clip: [float, null]
    reverse: [bool, false]
    linear_before_reset: [bool, false]
  domain: [-0.7, 0.7]
  samples: [{x: "m, n, 3", weight: "6, 3", recurrence: "6, 2", bias: "12", hidden: "n, 2", reverse: true}]

lstm:
  <<: *layer
  doc: "`rnn` with long short-term memory, its gates in the order input, output, forget, candidate."
  operands: [x, weight, recurrence, bias, hidden, cell, "lengths?", "peepholes?"]
  promote: [x, weight, recurrence, bias, hidden, cell, peepholes]
  results: [outputs, hidden, cell]
  attrs:
    activations: [any, [[sigmoid], [tanh], [tanh]]]
    clip: [float, null]
    reverse: [bool, false]
    input_forget: [bool, false]
  domain: [-0.7, 0.7]
  samples: [{x: "m, n, 3", weight: "8, 3", recurrence: "8, 2", bias: "16", hidden: "n, 2", cell: "n, 2"}]
