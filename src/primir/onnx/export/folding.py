"""Computes at export what depends on no input."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from primir.backends.reference import run_reference
from primir.errors import Error
from primir.ir import Graph, Op, Value, current_builder
from primir.ops.contents import MAX_ELEMENTS
from primir.ops.core.views import broadcast_to
from primir.ops.opaque import is_opaque
from primir.ops.tensor import Tensor, constant
from primir.shape import symbols_in

# How many bytes a fold may add to the file by choice, and where there is no other way to write the op.
_SPARE_BYTES, _MOST_BYTES = 1 << 18, 1 << 28


def known(value: Value) -> np.ndarray | None:
    """The contents of a stored array, or of a broadcast of one."""
    op = value.op
    if op is None or symbols_in([*value.shape, *op.attrs.sizes()]):
        return None
    if op.name == "weight":
        return current_builder().root.weights[op.attrs["name"]]
    if op.name == "broadcast_to" and (inner := known(op.operands[0])) is not None:
        return np.broadcast_to(inner, value.shape)  # type: ignore[arg-type]
    return op.definition.apply("reference", (), op.attrs) if op.name == "constant" else None


def fold(op: Op, shared: Set[Value] | None) -> Sequence[Value] | None:
    """The op's results as stored arrays, if they are worth their bytes. Without `shared`, they have to be."""
    if op.has("ordered") or op.name in ("output", "while_loop") or is_opaque(op.definition):
        return None
    shapes: list[Any] = [y.shape for y in op.results]
    if all(0 in shape and not symbols_in(shape) for shape in shapes):
        return [constant(np.zeros(shape, y.dtype)).value for shape, y in zip(shapes, op.results)]
    if not all(x.op and x.op.name in ("weight", "constant", "broadcast_to") for x in op.operands):
        return None
    fills = [x.op.operands[0] for x in op.operands if x.op and x.op.operands and not x.op.operands[0].shape]
    if op.has("elementwise") and len(fills) == len(op.operands):
        scalars = current_builder().emit(op.definition, fills, op.attrs)
        return [broadcast_to(Tensor(y), shapes[0]).value for y in scalars]
    return _evaluated(op) if not op.symbols and _pays(op, shared) else None


def _pays(op: Op, shared: Set[Value] | None) -> bool:
    added: Any = sum(y.type.nbytes for y in op.results)
    if shared is None or op.name == "iota":
        return added <= _MOST_BYTES
    freed = sum(x.type.nbytes for x in op.operands if x.made_by("weight") and x not in shared)
    # A runtime recognises a quantised weight by the node that widens it.
    return added - freed <= _SPARE_BYTES and op.name != "dequantize"


def _evaluated(op: Op) -> list[Value] | None:
    distinct = list(dict.fromkeys(op.operands))
    arrays = [array for x in distinct if (array := known(x)) is not None]
    if len(arrays) < len(distinct):
        return None
    try:
        results = run_reference(Graph(distinct, [op], list(op.results)), arrays, {})
    except Error:
        # A bad index raises when the op runs, which in a branch may be never.
        return None
    names = [weight.attrs["name"] for x in distinct if (weight := x.made_by("weight"))]
    return [
        current_builder().weight(y, "/".join([*names[:1], op.name]))
        if names or y.size > MAX_ELEMENTS
        else constant(y).value
        for y in results
    ]
