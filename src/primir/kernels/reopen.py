"""Turns the kernel dialect back into primitives.

A lowered program may have been parsed or edited, and native code would believe its strides, cuts and fused
bodies. So only what it computes is kept, and it is lowered again.
"""

from __future__ import annotations

from collections.abc import Sequence

from primir.errors import VerifyError
from primir.ir import Graph, Op, Value
from primir.kernels.dialect import KernelKey, copy, kernel, tile
from primir.ops.core.control import call, checked_as
from primir.ops.tensor import Tensor, filled
from primir.rewrite import Rebuild

_DIALECT = {kernel.definition, tile.definition, copy.definition}

kernel.definition.attach(
    "parsed_attrs", lambda attrs: attrs | {"kernel_key": KernelKey(*attrs["kernel_key"])}
)


def reopened(graph: Graph) -> Graph:
    return _Reopen()(graph) if any(op.definition in _DIALECT for op in graph.walk()) else graph


class _Reopen(Rebuild):
    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition not in _DIALECT:
            return super().visit(op, operands)
        if op.definition is copy.definition:
            return operands
        # A tile group is its body on one tile that covers everything, with its sums starting from zero.
        whole = zip(op.attrs.get("counts", ()), op.attrs.get("extents", ()))
        body = _Reopen(self.sizes | {str(count): self.size(extent) for count, extent in whole})(op.regions[0])
        if len(operands) > len(body.inputs):
            raise VerifyError(f"{op.describe()}: it has more operands than its body has inputs")
        inputs = [*map(Tensor, operands), *(filled(type, 0) for type in body.input_types[len(operands) :])]
        results = call.bind(*inputs, regions=(body,), rule=None)
        return [
            checked_as(y, self.type(old.type), op.describe()).value for y, old in zip(results, op.results)
        ]
