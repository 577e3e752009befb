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
