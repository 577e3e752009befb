"""What users call: `Program`, tracing, `jit` and the function transforms."""
