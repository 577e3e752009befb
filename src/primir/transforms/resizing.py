"""Replaces a graph's symbols, in its custom derivative rules too."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from primir.ir import Op, TensorType, Value, current_builder
from primir.ops.core.control import trace_regions
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild
from primir.shape import Size, symbol
from primir.transforms.wrapped_rules import WrappedRule


class Resize(Rebuild):
    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        renames = op.name == "call" and any(size != symbol(name) for name, size in self.sizes.items())
        if not (renames and op.attrs["rule"]):
            return super().visit(op, operands)
        (body,) = op.regions
        rule = _ResizedRule(op.attrs["rule"], body.input_types, body.output_types, self.sizes)
        attrs = op.attrs.updated(rule=rule)
        return current_builder().emit(op.definition, operands, attrs, (self.region(body),))


@dataclass(frozen=True, eq=False)
class _ResizedRule(WrappedRule[TensorType]):
    """A rule's Python may close over sizes, so it is traced under the symbols that it was written for."""

    sizes: Mapping[str, Size]

    def run(
        self, function: Callable[..., list[Tensor]], tensors: list[Tensor], facts: list[TensorType]
    ) -> list[Tensor]:
        (graph,), captured = trace_regions([function], facts)
        return list(map(Tensor, Resize(self.sizes).inline(graph, [x.value for x in tensors + captured])))

    def __repr__(self) -> str:
        return repr(self.rule)
