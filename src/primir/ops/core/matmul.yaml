matmul:
  doc: The matrix product, over any leading axes.
  primitive: true
  operands: [x1, x2]
  dtypes: numeric
  samples:
    - {x1: "n, 19", x2: "19, 53"}
    - {x1: "n, m", x2: "m, n"}
    - {x1: "2, n, 7", x2: "2, 7, m"}
    - {x1: "n, 1, 9, 6", x2: "3, 6, 17"}
    - {x1: "n, m, 8", x2: "8, 20"}
    - {x1: "m", x2: "m, 9"}
    - {x1: "n, 2", x2: "2"}
