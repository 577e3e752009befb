"""Linear algebra on small batched matrices."""

from primir.frontend.namespace import functions_of

globals().update(functions_of("linalg"))
