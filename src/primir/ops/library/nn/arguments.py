"""Checks that several neural-network functions make on their arguments."""

from collections.abc import Collection
from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ir import user_line
from primir.ops.core.elementwise import where
from primir.ops.core.gather import as_index
from primir.ops.core.sources import require_size
from primir.ops.tensor import Tensor
from primir.shape import Shape, Size


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ArgumentError(f"{user_line()}: {name} is one of {', '.join(choices)}, not {value!r}")


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ArgumentError(f"{user_line()}: {name} must lie between 0 and 1, not {value}")


def require_shape(name: str, found: Shape, expected: Shape) -> None:
    message = f"{name} must have the shape {expected}, not {found}"
    if len(found) != len(expected):
        raise ShapeError(message)
    for a, b in zip(found, expected):
        require_size(a, "==", b, message)


def without_wraparound(index: Tensor, size: Size) -> Tensor:
    """An index that `gather` refuses when it is negative, instead of counting from the end."""
    index = as_index(index)
    return where(index < 0, index - size, index)
