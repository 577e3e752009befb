"""Counter-based random numbers."""

from primir.frontend.namespace import functions_of

globals().update(functions_of("random"))
