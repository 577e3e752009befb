"""Computes at export what depends on no input."""

from __future__ import annotations

from collections.abc import Sequence, Set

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
    if not all(x.op and x.op.name in ("weight", "constant", "broadcast_to") for x in op.operands):
        return None
    sources = [x.op.operands[0] for x in op.operands if x.op and x.op.name == "broadcast_to"]
    fills = len(sources) == len(op.operands) and not any(x.shape for x in sources)
    if fills and op.has("elementwise") and shared is not None:
        scalars = current_builder().emit(op.definition, sources, op.attrs)
        return [broadcast_to(Tensor(y), op.results[0].shape).value for y in scalars]
    if op.symbols or op.has("ordered") or op.dialect == "export" or is_opaque(op.definition):
        return None
    weights = [x for x in op.operands if x.made_by("weight")]
    freed = sum(x.type.nbytes for x in weights if shared is None or x not in shared)
    spare = _MOST_BYTES if shared is None or op.name == "iota" else _SPARE_BYTES
    # A runtime recognises a quantised weight by the node that widens it.
    if sum(y.type.nbytes for y in op.results) - freed > spare or (
        shared is not None and op.name == "dequantize"
    ):  # type: ignore[operator]
        return None
    distinct = list(dict.fromkeys(op.operands))
    arrays = [array for x in distinct if (array := known(x)) is not None]
    if len(arrays) < len(distinct):
        return None
    try:
        results = run_reference(Graph(distinct, [op], list(op.results)), arrays, {})
    except Error:
        # A bad index raises when the op runs, which in a branch may be never.
        return None
    name = f"{weights[0].op.attrs['name']}/{op.name}" if weights else op.name  # type: ignore[union-attr]
    return [
        constant(y).value if y.size <= MAX_ELEMENTS and not weights else current_builder().weight(y, name)
        for y in results
    ]
