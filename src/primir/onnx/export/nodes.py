"""What forms are written with: `node` emits an ONNX node, and `pointwise` one that broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from primir.ir import Attrs, Graph, TensorType, current_builder
from primir.ir.types import INT64
from primir.onnx.export.lowering import NODE, active
from primir.onnx.export.target import Lacking
from primir.ops import Tensor
from primir.ops.core.views import broadcast_to
from primir.ops.tensor import constant
from primir.rewrite.patterns import fill_value
from primir.shape import Size, broadcast_size


def node(
    op_type: str,
    *inputs: Tensor | None,
    out: TensorType | Sequence[TensorType] | None = None,
    regions: dict[str, Graph] | None = None,
    captured: Sequence[Tensor] = (),
    unique: int | None = None,
    **keywords: Any,
) -> Any:
    """A node whose results have the types `out`, by default those of the op that is being written.

    A keyword is an attribute or an input, whichever the opset makes it. None is absent. Nodes that differ
    in `unique` are never merged.
    """
    lowering = active()
    signature, slots, attributes = lowering.target.signature(op_type), list(inputs), []
    for name, value in keywords.items():
        if value is None:
            continue
        if name in signature.attributes:
            attributes.append((name, tuple(value) if isinstance(value, list | range) else value))
        elif name in signature.inputs:
            position = signature.inputs.index(name)
            slots += [None] * (position + 1 - len(slots))
            slots[position] = value if isinstance(value, Tensor) else vector(value)
        else:
            raise Lacking(f"{op_type} with {name} (a later opset)")
    while slots and slots[-1] is None:
        slots.pop()
    signature.check([None if x is None else x.dtype for x in slots])
    out = [y.type for y in lowering.op.results] if out is None else out
    attrs = Attrs(
        op_type=op_type,
        attributes=tuple(attributes),
        slots=tuple(x is not None for x in slots),
        graphs=tuple(regions or ()),
        types=(out,) if isinstance(out, TensorType) else tuple(out),
        unique=unique,
    )
    operands = [lowering.real(x.value) for x in (*slots, *captured) if x is not None]
    values = current_builder().emit(NODE, operands, attrs, tuple((regions or {}).values()))
    results = list(map(Tensor, values))
    return results[0] if len(results) == 1 and not regions else results


def pointwise(op_type: str, *inputs: Tensor, dtype: Any = None, **keywords: Any) -> Tensor:
    """An element-wise node on inputs of one shape. It reads them as they were before any broadcast."""
    full, sources = inputs[0].sizes, list(map(compact, inputs))
    type = TensorType(joint_shape([x.sizes for x in sources], full), dtype or inputs[-1].dtype)
    return broadcast_to(node(op_type, *sources, out=type, **keywords), full)


def joint_shape(shapes: Sequence[Sequence[Size]], full: Sequence[Size]) -> tuple[Size, ...]:
    """What `shapes` broadcast to among themselves, given that each broadcasts to `full`."""
    rank = max(map(len, shapes))
    columns = ([shape[axis] for shape in shapes if len(shape) >= -axis] for axis in range(-rank, 0))
    ends = full[len(full) - rank :]
    return tuple(size if size in column else broadcast_size(*column) for column, size in zip(columns, ends))


def compact(x: Tensor) -> Tensor:
    """`x` before it was broadcast."""
    while spread := x.value.made_by("broadcast_to"):
        x = Tensor(spread.operands[0])
    return x


def number(x: Tensor) -> Any:
    """The one plain number that `x` is filled with, or None."""
    found = fill_value(x.value)
    return found if isinstance(found, int | float) else None


def vector(sizes: Sequence[Size]) -> Tensor:
    return constant(np.array(list(sizes), object), INT64)


def opset() -> int:
    return active().target.opset


def result_type() -> TensorType:
    return active().op.results[0].type


def is_private(x: Tensor) -> bool:
    """Whether a node may take the op that makes `x` into itself, without that op running twice."""
    return x.value not in active().shared


def need(op_type: str, since: int = 1) -> None:
    """Fails unless the target has this op, as it is from the opset `since` on."""
    if opset() < since:
        raise Lacking(f"{op_type} (opset {since})")
    active().target.signature(op_type)
