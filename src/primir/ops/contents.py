"""Small constant tensors carry their contents, which may be symbolic sizes.

Ops on them fold as they are built, so a Shape, Gather, Concat chain ends as plain size expressions.
"""

from collections.abc import Sequence

import numpy as np

from primir.errors import Error
from primir.ir import Op, Value, is_float
from primir.ir.attrs import exact_key
from primir.ops.registry import operators
from primir.ops.tensor import constant
from primir.shape import Expr

MAX_ELEMENTS = 64


class Undecided(Exception):
    """Raised by a `contents` rule when symbolic sizes leave the result open."""


def contents(value: Value) -> np.ndarray | None:
    """The elements of a small constant. Its dtype is `object` if any is symbolic."""
    if not _is_small(value):
        return None
    if spread := value.made_by("broadcast_to"):
        inner = contents(spread.operands[0])
        return None if inner is None else np.broadcast_to(inner, value.shape)  # type: ignore[arg-type]
    if literal := value.made_by("constant"):
        values = literal.attrs["values"]
        symbolic = any(isinstance(item, Expr) for item in values)
        return np.array(values, object if symbolic else value.dtype).reshape(value.shape)  # type: ignore[arg-type]
    return None


def fold_constants(op: Op) -> Sequence[Value] | None:
    if not _is_small(op.result):
        return None
    arrays = []
    for operand in op.operands:
        if (array := contents(operand)) is None:
            return None
        arrays.append(array)
    symbolic = any(array.dtype == object for array in arrays)
    if any(op.attrs.sizes()) or (symbolic and not _folds_symbolically(op)):
        return None
    try:
        with np.errstate(all="ignore"):
            result = op.definition.apply("contents" if symbolic else "reference", arrays, op.attrs)
    except (Undecided, Error):
        # A bad index or divisor raises when the op runs, which in a branch may be never.
        return None
    result = np.asarray(result, object if symbolic else None)
    if not any(isinstance(item, Expr) for item in result.flat):
        result = result.astype(op.result.dtype)
    if result.size > 1 and len({exact_key(item) for item in result.ravel().tolist()}) == 1:
        fill = constant(result.ravel()[:1].reshape(()), op.result.dtype)
        return [operators["broadcast_to"].bind(fill, shape=op.result.shape).value]
    return [constant(result, op.result.dtype).value]


def _folds_symbolically(op: Op) -> bool:
    # Size expressions neither round nor wrap, so they stand only for wide signed integers.
    exact = all(not is_float(v.dtype) and (v.dtype.kind == "b" or v.dtype == np.int64) for v in op.operands)
    return exact and "contents" in op.definition.rules


def _is_small(value: Value) -> bool:
    numel = value.type.numel
    return isinstance(numel, int) and numel <= MAX_ELEMENTS and all(isinstance(n, int) for n in value.shape)
