_labels: &labels {shape: n, dtype: int64, domain: [0, 6]}

cross_entropy:
  doc: >-
    The negative log-likelihood of `target` under the logits `input`, whose classes lie along axis 1.
    `target` holds class indices, which are checked, or probabilities.
  operands: [input, target, "weight?"]
  attrs: {ignore_index: [int, -100], reduction: [str, mean], label_smoothing: [float, 0.0]}
  promote: [input, weight]
  dtypes: float
  traits: [widens, may_fail]
  domain: [0.1, 2]
  samples:
    - {input: "n, 7", target: *labels, reduction: sum}
    - {input: "n, 7", target: *labels, weight: "7", ignore_index: 2, label_smoothing: 0.1, reduction: none}
    - {input: "3, 5, 2", target: "3, 5, 2"}

nll_loss:
  doc: Minus the log-probabilities `input`, whose classes lie along axis 1, at the indices `target`.
  operands: [input, target, "weight?"]
  attrs: {ignore_index: [int, -100], reduction: [str, mean]}
  promote: [input, weight]
  dtypes: float
  traits: [widens, may_fail]
  samples: [{input: "n, 7", target: *labels, weight: "7", reduction: sum}]

_pairs: &pairs
  operands: [input, target]
  attrs: {reduction: [str, mean]}
  dtypes: float
  traits: [widens]
  samples: [{input: "n, 19", target: "n, 19", reduction: none}, {input: "3, 7", target: "3, 7"}]
_probabilities: &probabilities {<<: *pairs, domain: [0.1, 0.9]}

mse_loss: {<<: *pairs, doc: The squared error.}
l1_loss: {<<: *pairs, doc: The absolute error.}

huber_loss:
  <<: *pairs
  doc: Half the squared error up to `delta`, and a straight line beyond.
  attrs: {reduction: [str, mean], delta: [float, 1.0]}

smooth_l1_loss:
  <<: *pairs
  doc: The absolute error, rounded off within `beta` of 0.
  attrs: {reduction: [str, mean], beta: [float, 1.0]}

kl_div:
  <<: *probabilities
  doc: "`target * (log(target) - input)`, for log-probabilities `input`. `reduction` may also be batchmean."
  attrs: {reduction: [str, mean], log_target: [bool, false]}

binary_cross_entropy:
  <<: *probabilities
  doc: The cross-entropy of probabilities, whose logarithms stop at -100. One outside [0, 1] gives NaN.
  operands: [input, target, "weight?"]

binary_cross_entropy_with_logits:
  <<: *pairs
  doc: "`binary_cross_entropy` of `sigmoid(input)`, without its rounding."
  operands: [input, target, "weight?", "pos_weight?"]
  signature: [input, target, weight, reduction, pos_weight]
  samples: [{input: "n, 19", target: "n, 19", weight: "n, 1", pos_weight: "19", reduction: sum}]

log_loss:
  doc: "`-t * log(p) - (1 - t) * log(1 - p)`, finite at 0 and 1."
  namespace: internal
  operands: [p, t]
  dtypes: float
  traits: [elementwise, widens]
  domain: [0.1, 0.9]
  samples: [{p: "n, 19", t: "n, 19"}]

logistic_loss:
  doc: "`positive * softplus(-x) + negative * softplus(x)`."
  namespace: internal
  operands: [x, positive, negative]
  dtypes: float
  traits: [elementwise, widens]
  samples: [{x: "n, 19", positive: "n, 19", negative: "19"}]
