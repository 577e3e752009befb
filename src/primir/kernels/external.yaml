external: &external
  doc: >-
    Stands for the op `op`, with the (name, value) pairs in `attrs`, until it is lowered. No pass looks inside,
    so the op stays whole for the kernel that has this `backend`, `layout` and `dtype`.
  operands: ["operands*"]
  attrs: {op: str, attrs: any, backend: str, layout: str, dtype: str}

ordered_external:
  <<: *external
  traits: [ordered]
