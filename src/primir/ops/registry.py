"""The public functions by namespace, and the built-in or user ops by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

exports: dict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)
operators: dict[str, Any] = {}
extended: set[Any] = set()
"""The definitions of the ops that have been given a rule or a kernel from outside the package."""


def public(namespace: str = "pr", name: str | None = None) -> Callable[[F], F]:
    """Exports a function that only arranges calls of ops, and so needs no record."""

    def export(function: F) -> F:
        exports[namespace][name or function.__name__] = function
        return function

    return export
