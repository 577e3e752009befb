_rows: &rows
  operands: [input]
  attrs: {axis: [axis, -1]}
  dtypes: float
  traits: [batched, widens]
  samples: [{input: "n, 37"}, {input: "5, n, 3", axis: 0}]

softmax: {<<: *rows, doc: "`exp(input)`, scaled to sum to 1 along `axis`. A row that is all -inf gives NaN."}
log_softmax: {<<: *rows, doc: "`log(softmax(input))`, without its underflow."}
masked_softmax: {<<: *rows, doc: "`softmax`, except that a row that is all -inf gives 0.", namespace: internal}
log_partition: {<<: *rows, doc: "`log(sum(exp(input)))`, for rows whose largest element is 0.", namespace: internal}
