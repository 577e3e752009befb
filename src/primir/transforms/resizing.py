"""Replaces a graph's symbols, in its custom derivative rules too."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from primir.ir import Op, TensorType, Value, current_builder
from primir.ops.core.control import trace_regions
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild
from primir.shape import Size, symbol
from primir.transforms.derivative_regions import DerivativeRule
from primir.transforms.forward import Tangents, or_zeros
from primir.transforms.regions import select, split, spread
from primir.transforms.reverse import Backward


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
class _ResizedRule:
    """A rule's Python may close over sizes, so it is traced under the symbols that it was written for."""

    rule: DerivativeRule
    inputs: list[TensorType]
    outputs: list[TensorType]
    sizes: Mapping[str, Size]

    def _run(
        self, function: Callable[..., list[Tensor]], types: list[TensorType], tensors: list[Tensor]
    ) -> list[Tensor]:
        (graph,), captured = trace_regions([function], types)
        return list(map(Tensor, Resize(self.sizes).inline(graph, [x.value for x in tensors + captured])))

    def pushforward(self, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
        given = [dx is not None for dx in tangents]

        def jvp(*tensors: Tensor) -> list[Tensor]:
            primals, rest = split(tensors, len(operands))
            results, result_tangents = self.rule.pushforward(primals, spread(rest, given))
            return results + or_zeros(result_tangents, results)

        tensors = operands + [dx for dx in tangents if dx is not None]
        both = self._run(jvp, self.inputs + select(self.inputs, given), tensors)
        return both[: len(self.outputs)], list(both[len(self.outputs) :])

    def pullback(self, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
        results = self._run(lambda *xs: self.rule.pullback(list(xs), wanted)[0], self.inputs, operands)

        def vjp(*tensors: Tensor) -> list[Tensor]:
            primals, cotangents = split(tensors, len(operands))
            return select(or_zeros(self.rule.pullback(primals, wanted)[1](list(cotangents)), primals), wanted)

        def backward(cotangents: Tangents) -> Tangents:
            tensors = operands + or_zeros(cotangents, results)
            return spread(self._run(vjp, self.inputs + self.outputs, tensors), wanted)

        return results, backward

    def __repr__(self) -> str:
        return repr(self.rule)
