"""What users call: `Program`, tracing, `jit` and the function transforms."""

from primir.frontend import size_numbers

__all__ = ["size_numbers"]
