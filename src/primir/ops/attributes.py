"""Attribute kinds: each turns what a caller wrote into one canonical, hashable form.

The kind also says how an attribute changes when `vmap` adds a leading axis.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from primir.errors import ArgumentError
from primir.ir import to_dtype
from primir.ops.dim import to_shape, to_size
from primir.shape import Size, normalize_axes, normalize_axis


def _permutation(axes: Any, rank: int) -> tuple[int, ...]:
    result = normalize_axes(axes, rank)
    if len(result) != rank:
        raise ArgumentError(f"{axes} is not a permutation of {rank} axes")
    return result


def _ints(value: Any) -> int | tuple[int, ...]:
    return tuple(map(operator.index, value)) if isinstance(value, Iterable) else operator.index(value)


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


def _unranked(convert: Callable[[Any], Any]) -> Callable[[Any, int], Any]:
    return lambda value, rank: None if value is None else convert(value)


# Each takes the value and the rank of the op's first operand.
NORMALIZERS: dict[str, Callable[[Any, int], Any]] = {
    "axis": lambda axis, rank: None if axis is None else normalize_axis(axis, rank),
    "axes": lambda axes, rank: tuple(sorted(normalize_axes(axes, rank))),
    "permutation": _permutation,
    "shape": _unranked(to_shape),
    "size": _unranked(to_size),
    "leading": _unranked(operator.index),
    "int": _unranked(operator.index),
    "ints": _unranked(_ints),
    "float": _unranked(float),
    "bool": _unranked(bool),
    "str": _unranked(str),
    "dtype": _unranked(to_dtype),
    "any": _unranked(_frozen),
}

WITH_LEADING_AXIS: dict[str, Callable[[Any, Size], Any]] = {
    "axis": lambda axis, size: axis + 1,
    "axes": lambda axes, size: tuple(axis + 1 for axis in axes),
    "permutation": lambda axes, size: (0, *(axis + 1 for axis in axes)),
    "shape": lambda shape, size: (size, *shape),
    "leading": lambda count, size: count + 1,
}
