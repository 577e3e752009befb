"""An op's attributes: an immutable mapping that compares by type and bits."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from primir.errors import UnsupportedError
from primir.ir.types import TensorType
from primir.shape import Expr, Size, substitute


def exact_key(value: Any) -> Any:
    """A key under which `1`, `True`, `1.0` and `-0.0` all differ, and NaN equals itself."""
    kind = type(value)
    if kind is int or kind is str:
        return value
    if isinstance(value, tuple):
        return (kind, *map(exact_key, value))
    return kind, struct.pack("d", value) if isinstance(value, float | np.floating) else value


def leaves(value: Any) -> Iterator[Any]:
    """The items of a nest of tuples."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), tuple):
            pending.extend(item)
        else:
            yield item


class PythonObject:
    """What text keeps of a derivative rule written in Python: its description. Using it is an error."""

    def __init__(self, description: str) -> None:
        self.description = description

    def pushforward(self, *arguments: Any) -> NoReturn:
        raise UnsupportedError(
            f"the derivative of {self.description} is Python code, which text and files do not hold; "
            "take gradients before saving the program, or declare the function as an op"
        )

    pullback = pushforward

    def __repr__(self) -> str:
        return self.description


class Attrs(dict[str, Any]):
    """A dict for speed of reading. Never change one: use `updated`."""

    __slots__ = ("_hash", "_key")

    def __init__(self, items: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        super().__init__(items or (), **more)
        self._key = frozenset([(name, exact_key(value)) for name, value in self.items()])
        self._hash = hash(self._key)

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Attrs) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def updated(self, **changes: Any) -> Attrs:
        return Attrs(self, **changes)

    def without(self, *names: str) -> Attrs:
        return Attrs({name: value for name, value in self.items() if name not in names})

    def substitute(self, values: Mapping[str, Size]) -> Attrs:
        if not any(True for _ in self.sizes()):
            return self
        return Attrs({name: _substitute(value, values) for name, value in self.items()})

    def sizes(self) -> Iterator[Expr]:
        """The symbolic sizes that the attributes mention."""
        pending = list(self.values())
        while pending:
            value = pending.pop()
            if isinstance(value, Expr):
                yield value
            elif isinstance(value, tuple | TensorType):
                pending.extend(value if isinstance(value, tuple) else value.shape)


def _substitute(value: Any, values: Mapping[str, Size]) -> Any:
    if isinstance(value, Expr):
        return substitute(value, values)
    if type(value) is tuple:
        return tuple(_substitute(item, values) for item in value)
    return value.substitute(values) if isinstance(value, TensorType) else value


NO_ATTRS = Attrs()
