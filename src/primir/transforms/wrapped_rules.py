"""A custom derivative rule that follows its call through a transform."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from primir.ops.tensor import Tensor
from primir.transforms.derivative_regions import DerivativeRule
from primir.transforms.forward import Tangents, or_zeros
from primir.transforms.regions import select, split, spread
from primir.transforms.reverse import Backward

Fact = TypeVar("Fact")


@dataclass(frozen=True, eq=False)
class WrappedRule(ABC, Generic[Fact]):
    """`inputs` and `outputs` hold what the transform must know of each operand and each result."""

    rule: DerivativeRule
    inputs: list[Fact]
    outputs: list[Fact]

    @abstractmethod
    def run(
        self, function: Callable[..., list[Tensor]], tensors: list[Tensor], facts: list[Fact]
    ) -> list[Tensor]:
        """Emits the transform of `function`, applied to `tensors`."""

    def gradient(self, ct: Tensor, fact: Fact) -> Tensor:
        return ct

    def pushforward(self, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
        given = [dx is not None for dx in tangents]

        def jvp(*tensors: Tensor) -> list[Tensor]:
            primals, rest = split(tensors, len(operands))
            results, result_tangents = self.rule.pushforward(primals, spread(rest, given))
            return results + or_zeros(result_tangents, results)

        tensors = operands + [dx for dx in tangents if dx is not None]
        both = self.run(jvp, tensors, self.inputs + select(self.inputs, given))
        results, rest = split(both, len(self.outputs))
        return results, list(rest)

    def pullback(self, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
        def forward(*primals: Tensor) -> list[Tensor]:
            return self.rule.pullback(list(primals), wanted)[0]

        results = self.run(forward, operands, self.inputs)

        def vjp(*tensors: Tensor) -> list[Tensor]:
            primals, cotangents = split(tensors, len(operands))
            return select(or_zeros(self.rule.pullback(primals, wanted)[1](list(cotangents)), primals), wanted)

        def backward(cotangents: Tangents) -> Tangents:
            found = self.run(vjp, operands + or_zeros(cotangents, results), self.inputs + self.outputs)
            return spread(list(map(self.gradient, found, select(self.inputs, wanted))), wanted)

        return results, backward
