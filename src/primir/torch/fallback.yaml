pytorch:
  doc: Calls `function` on the operands as PyTorch's tensors. Its results have these `types`.
  operands: ["operands*"]
  attrs: {function: any, types: any}
  results: [results]
