_function: &function {operands: [x], dtypes: float, traits: [elementwise, widens], samples: [{x: "n, 19"}]}

erfc: {<<: *function, doc: "`1 - erf(x)`, accurate where it is tiny."}
sinc: {<<: *function, doc: "`sin(pi * x) / (pi * x)`, and 1 at 0."}
cbrt: {<<: *function, doc: The cube root., domain: [0.5, 9]}
