"""A composite op as a small graph: its decomposition, traced once per attributes and operand types.

The same graph is the op's shape rule.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from primir.errors import UnsupportedError
from primir.ir import Attrs, Builder, Graph, OpDef, Tags, TensorType, require, tagged
from primir.ir.types import FLOAT32, HALF_DTYPES
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, Zero, as_tensor
from primir.shape import Relation


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def graph_of(function: Callable[..., Any], types: Sequence[TensorType], tags: Tags | None = None) -> Graph:
    """Traces a rule, which takes one tensor per type and reads nothing else, into a closed graph."""
    with Builder() as builder, tagged(tags or Tags()):
        results = function(*(Tensor(builder.input(type)) for type in types))
        return builder.finish([as_tensor(result).value for result in as_list(results)])


def widened(op: OpDef, rule: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Tensor]:
    """`rule(*tensors)`, in float32 if the op widens 16-bit floats."""
    half = next((x.dtype for x in tensors if x.dtype in HALF_DTYPES), None)
    if half is None or "widens" not in op.traits:
        return as_list(rule(*tensors))
    wide = [_widen(x) if x.dtype in HALF_DTYPES else x for x in tensors]
    return [cast(y, half) if y.dtype == FLOAT32 else y for y in as_list(rule(*wide))]


def _widen(x: Tensor) -> Tensor:
    return Zero(x.type.with_dtype(FLOAT32)) if isinstance(x, Zero) else cast(x, FLOAT32)


@lru_cache(maxsize=1 << 11)
def expansion(op: OpDef, types: tuple[TensorType, ...], attrs: Attrs) -> Graph:
    if "decomposition" not in op.rules:
        raise UnsupportedError(f"{op.name} has no decomposition")

    def decompose(*operands: Tensor) -> Any:
        return op.apply("decomposition", operands, attrs)

    return graph_of(lambda *operands: widened(op, decompose, operands), types)


def composite_types(op: OpDef, types: tuple[TensorType, ...], attrs: Attrs) -> list[TensorType]:
    graph = expansion(op, types, attrs)
    for inner in graph.ops:
        if inner.name == "require":
            require(relation_of(inner.attrs), inner.attrs["message"])
    return graph.output_types


def relation_of(attrs: Attrs) -> Relation:
    """What a `require` op asserts."""
    return Relation(attrs["left"], attrs["kind"], attrs["right"])
