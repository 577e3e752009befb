"""Back ends: `reference` runs a graph on NumPy, and `cpu` compiles it through LLVM."""
