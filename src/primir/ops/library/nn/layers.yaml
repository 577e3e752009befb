linear:
  doc: "`input @ weight.T + bias`."
  operands: [input, weight, "bias?"]
  dtypes: numeric
  traits: [widens]
  samples: [{input: "n, 7", weight: "19, 7", bias: "19"}, {input: "n, 3, m", weight: "5, m"}]

embedding:
  doc: The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient.
  operands: [input, weight]
  attrs: {padding_idx: [int, null]}
  promote: [weight]
  traits: [may_fail]
  samples: [{input: {shape: "n, 3", dtype: int64, domain: [0, 6]}, weight: "7, m"}]

dropout:
  doc: Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`. `key` sets the mask.
  operands: [key, x]
  attrs: {p: [float, 0.5]}
  promote: [x]
  dtypes: float
  traits: [widens]
  samples: [{key: {shape: "2", dtype: uint32, domain: [0, 1000]}, x: "n, 19", p: 0.3}]

scaled_dot_product_attention:
  doc: >-
    `softmax(query @ key.mT * scale + attn_mask) @ value`. A boolean mask is true where a query may look,
    and a query that may look nowhere gives 0. With `enable_gqa`, groups of query heads share a key head.
  operands: [query, key, value, "attn_mask?", "dropout_key?"]
  attrs: {dropout_p: [float, 0.0], is_causal: [bool, false], scale: [float, null], enable_gqa: [bool, false]}
  signature: [query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa, dropout_key]
  promote: [query, key, value]
  dtypes: float
  traits: [widens]
  samples:
    - {query: "2, n, 8", key: "2, 5, 8", value: "2, 5, 3", attn_mask: {shape: "n, 5", dtype: bool}}
    - {query: "n, 4, 5, 8", key: "n, 2, 7, 8", value: "n, 2, 7, 8", is_causal: true, enable_gqa: true}
    - {query: "n, 4", key: "19, 4", value: "19, m", attn_mask: "19", scale: 0.3}
