"""Sequences and optionals, which exist only while importing: as a list, and as a value or None."""

from typing import Any

import numpy as np

from primir.errors import OutOfRangeError
from primir.frontend.importing.library import pr
from primir.frontend.importing.shapes import pieces
from primir.frontend.importing.static import not_static, sizes_of, static_scalar
from primir.ir.types import BOOL, INT64
from primir.onnx.converters.shapes import chunk_sizes
from primir.onnx.model import Body
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.ops import Tensor
from primir.ops.tensor import constant, scalar
from primir.shape import ceil_div

converts("SequenceEmpty")(lambda *, dtype=None: [])
converts("SequenceConstruct")(lambda *items: list(items))
converts("SequenceLength")(lambda items: scalar(len(items), INT64))
converts("Optional")(lambda x=None, *, type=None: x)
converts("OptionalGetElement")(lambda x: x)
converts("OptionalHasElement")(lambda x=None: constant(np.array(x is not None, BOOL)))


def _position(position: Any, items: list[Tensor], past_the_end: bool = False) -> int:
    index = static_scalar(position, "a position in a sequence")
    if not -len(items) <= index < len(items) + past_the_end:
        raise OutOfRangeError(f"position {index} is out of range for a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


converts("SequenceAt")(lambda items, position: items[_position(position, items)])


@converts("SequenceInsert")
def _(items: list[Tensor], x: Tensor, position: Any = None) -> list[Tensor]:
    index = len(items) if position is None else _position(position, items, past_the_end=True)
    return [*items[:index], x, *items[index:]]


@converts("SequenceErase")
def _(items: list[Tensor], position: Any = -1) -> list[Tensor]:
    index = _position(position, items)
    return items[:index] + items[index + 1 :]


@converts("ConcatFromSequence")
def _(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (pr.stack if new_axis else pr.concat)(items, axis)


@converts("SplitToSequence")
def _(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is not None and split.ndim:
        return pieces(x, sizes_of(split), axis)
    length, chunk = x.sizes[axis], 1 if split is None else sizes_of(split)[0]
    if not isinstance(count := ceil_div(length, chunk), int):
        raise not_static(
            "the number of its pieces must be known when the model is loaded", scalar(count, INT64)
        )
    parts = pieces(x, chunk_sizes(length, chunk, count), axis)
    return parts if keepdims or split is not None else [pr.squeeze(part, axis) for part in parts]


@converts("SequenceMap")
def _(call: Call, items: list[Tensor], *others: Any, body: Body) -> tuple[list[Tensor], ...]:
    columns = [other if isinstance(other, list) else [other] * len(items) for other in others]
    rows = [call.run(body, *inputs) for inputs in zip(items, *columns, strict=True)]
    return tuple([row[position] for row in rows] for position in range(len(body.outputs)))
