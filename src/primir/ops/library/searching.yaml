_search: &search
  operands: [x]
  attrs: {axis: axis, keepdims: [bool, false]}
  traits: [batched]
  samples: [{x: "n, 37", axis: -1}, {x: "5, n", axis: 0, keepdims: true}, {x: "n, m"}]

argmax: {<<: *search, doc: "The index of the first largest element along `axis`, or of the first NaN."}
argmin: {<<: *search, doc: "The index of the first smallest element along `axis`, or of the first NaN."}
