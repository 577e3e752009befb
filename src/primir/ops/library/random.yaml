_word: &word {shape: "n, 19", dtype: uint32, domain: [0, 1000000]}

threefry:
  doc: The block cipher Threefry-2x32 with 20 rounds. It turns a key and a counter into two random words.
  namespace: internal
  operands: [key0, key1, x0, x1]
  results: [y0, y1]
  dtypes: integer
  traits: [elementwise]
  samples: [{key0: *word, key1: *word, x0: *word, x1: *word}]
