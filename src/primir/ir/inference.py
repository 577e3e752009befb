"""Runs shape rules, and collects what they need but cannot prove."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from primir.errors import ArgumentTypeError, ShapeError
from primir.ir.attrs import Attrs
from primir.ir.definition import OpDef
from primir.ir.graph import Graph
from primir.ir.types import TensorType
from primir.shape import Relation, Shape, Size, symbols_in


class Requirement(NamedTuple):
    relation: Relation
    message: str


Inferred = tuple[tuple[TensorType, ...], tuple[Requirement, ...]]

_requirements: ContextVar[list[Requirement]] = ContextVar("requirements")


def require(relation: Relation, message: str) -> None:
    """In a shape rule: fails now if `relation` is false, and has it checked at run time if unknown."""
    verdict = relation.decide()
    if verdict is False:
        raise ShapeError(f"{message} (needs {relation})")
    if verdict is None:
        _requirements.get().append(Requirement(relation, message))


def same_size(a: Size, b: Size, message: str) -> Size:
    """In a shape rule: requires two sizes to be equal, and gives the plainer."""
    if a == b:
        return a
    require(Relation(a, "==", b), message)
    return b if isinstance(b, int) else a


def same_shape(shapes: Sequence[Shape], message: str) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            if len(shape) != len(result):
                raise ShapeError(f"{message}: {result} and {shape} differ in rank")
            result = tuple(same_size(a, b, message) for a, b in zip(result, shape))
    return result


def infer(op: OpDef, types: tuple[TensorType, ...], attrs: Attrs, regions: tuple[Graph, ...]) -> Inferred:
    return _run_rule(op, types, attrs, regions) if regions else _memoised_rule(op, types, attrs)


def _run_rule(
    op: OpDef, types: tuple[TensorType, ...], attrs: Attrs, regions: tuple[Graph, ...] = ()
) -> Inferred:
    requirements: list[Requirement] = []
    token = _requirements.set(requirements)
    try:
        if "shape" in op.rules:
            results = op.apply("shape", types, attrs, *regions)
        else:
            results = op.rules["derived_shape"](op, types, attrs)
    finally:
        _requirements.reset(token)
    results = _as_types(results)
    if "fresh" in attrs:
        sizes = dict(zip(new_symbols(results, types, attrs.without("fresh")), attrs["fresh"]))
        results = tuple(type.substitute(sizes) for type in results)
    return results, tuple(requirements)


def _as_types(given: Any) -> tuple[TensorType, ...]:
    types = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(type, TensorType) for type in types):
        raise ArgumentTypeError(f"its shape rule must give a TensorType for each result, not {given!r}")
    return types


def new_symbols(results: Sequence[TensorType], operands: Sequence[TensorType], attrs: Attrs) -> list[str]:
    """The symbols that a shape rule made up, in the order in which its results mention them."""
    known = symbols_in([*(size for type in operands for size in type.shape), *attrs.sizes()])
    names = (name for type in results for size in type.shape for name in sorted(symbols_in([size]) - known))
    return list(dict.fromkeys(names))


_memoised_rule = lru_cache(maxsize=1 << 13)(_run_rule)
