quantize:
  doc: "`round(x / scale) + zero_point`, saturated to the dtype of `zero_point`. Ties round to even."
  operands: [x, scale, zero_point]
  promote: [x, scale]
  dtypes: float
  traits: [elementwise]
  samples:
    - x: {shape: "n, 19", domain: [-90, 90]}
      scale: {shape: "19", domain: [0.5, 2]}
      zero_point: {shape: "", dtype: int8, domain: [-9, 9]}

dequantize:
  doc: "`(x - zero_point) * scale`, in the dtype of `scale`."
  operands: [x, scale, zero_point]
  promote: [scale]
  dtypes: float
  traits: [elementwise, widens]
  samples:
    - x: {shape: "n, 19", dtype: uint8, domain: [0, 255]}
      scale: {shape: "19", domain: [0.001, 0.01]}
      zero_point: {shape: "", dtype: uint8, domain: [0, 255]}
