"""Checks that several neural-network functions make on their arguments."""

from collections.abc import Collection
from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ir import user_line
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


def per_group(count: Size, groups: int, what: str) -> Size:
    if groups < 1:
        raise ArgumentError(f"the number of groups must be positive, not {groups}")
    require_size(count % groups, "==", 0, f"{count} {what} do not divide into {groups} groups")
    return count // groups


def per_axis(name: str, value: Any, rank: int, least: int | None = None) -> tuple[Any, ...]:
    """An argument that is given once, or once for each of `rank` spatial axes."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, rank):
        raise ArgumentError(f"{name} must be one number or {rank}, not {value}")
    if least is not None and not all(isinstance(item, int) and item >= least for item in values):
        raise ArgumentError(f"{name} must hold integers from {least} up, not {value!r}")
    return values * (rank // len(values))


def check_spatial_rank(x: Tensor, rank: int) -> None:
    if x.ndim - rank not in (1, 2):
        raise ShapeError(f"the input must have an optional batch axis, a channel axis and {rank} more")
