"""Turns the kernel dialect back into the ops that it computes.

A lowered program may have been parsed or edited, and native code would believe its strides, cuts and fused
bodies. So only its meaning is kept, and it is lowered again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primir.errors import VerifyError
from primir.ir import Graph, Op, Value
from primir.kernels.dialect import copy, kernel, tile
from primir.ops.core.control import call, checked_as
from primir.ops.core.reduction import sum
from primir.ops.core.views import moveaxis, pad_axis, reshape
from primir.ops.tensor import Tensor, filled
from primir.rewrite import Rebuild
from primir.shape import Expr, Size
from primir.transforms.batching import Batch, with_batch_axis

_DIALECT = {kernel.definition, tile.definition, copy.definition}


def reopened(graph: Graph) -> Graph:
    return _Reopen()(graph) if any(op.definition in _DIALECT for op in graph.walk()) else graph


class _Reopen(Rebuild):
    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition not in _DIALECT:
            return super().visit(op, operands)
        results = list(map(Tensor, operands))
        if op.definition is kernel.definition:
            results = call.bind(*results, regions=(self.region(op.regions[0]),), rule=None)
        elif op.definition is tile.definition:
            results = self._tile(op.regions[0], results, **op.attrs.substitute(self.sizes))
        return [
            checked_as(y, self.type(old.type), op.describe()).value for y, old in zip(results, op.results)
        ]

    def _tile(
        self,
        body: Graph,
        operands: list[Tensor],
        *,
        extent: Size,
        binds: Size,
        chunks: Size,
        cuts: Any,
        **_: Any,
    ) -> list[Tensor]:
        """The body on one tile that covers everything. Sums start from zero, and fill the first chunk."""
        body = _Reopen(self.sizes | ({str(binds): extent} if isinstance(binds, Expr) else {}))(body)
        inputs = [*operands, *(filled(type, 0) for type in body.input_types[len(operands) :])]
        operand_cuts, result_cuts = cuts[: len(operands)], cuts[len(operands) :]
        if isinstance(binds, Expr):
            results = call.bind(*inputs, regions=(body,), rule=None)
        else:
            input_cuts = [*operand_cuts, *[None] * (len(inputs) - len(operands))]
            results = _for_each_unit(body, inputs, extent, input_cuts, result_cuts)
        return [
            pad_axis(reshape(y, (1, *y.sizes)), 0, 0, chunks - 1) if cut is None else y
            for y, cut in zip(results, result_cuts)
        ]


def _for_each_unit(
    body: Graph, inputs: list[Tensor], extent: Size, input_cuts: Sequence[Any], result_cuts: Sequence[Any]
) -> list[Tensor]:
    """Maps a body that was specialised to a tile of one unit."""

    def split(x: Tensor, axis: int, unit: Size) -> Tensor:
        return moveaxis(reshape(x, (*x.sizes[:axis], extent, unit, *x.sizes[axis + 1 :])), axis, 0)

    def join(y: Tensor, axis: int, unit: Size) -> Tensor:
        return reshape(moveaxis(y, 0, axis), (*y.sizes[1 : axis + 1], extent * unit, *y.sizes[axis + 2 :]))

    if len(inputs) != len(body.inputs):
        raise VerifyError("a tile group has more operands than its body has inputs")
    units = [
        checked_as(x, type, "a tile group's operand")
        if cut is None
        else checked_as(split(x, *cut), type.with_shape((extent, *type.shape)), "a tile group's cut")
        for x, cut, type in zip(inputs, input_cuts, body.input_types)
    ]
    batched = [cut is not None for cut in input_cuts]
    results = with_batch_axis(*Batch(extent).run(body, units, batched), extent)
    return [sum(y, 0, y.dtype) if cut is None else join(y, *cut) for y, cut in zip(results, result_cuts)]
