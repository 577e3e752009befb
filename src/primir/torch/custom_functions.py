"""Gives the results of a `torch.autograd.Function` the derivative that its `backward` says.

Its `forward` was captured like any code under `no_grad`. When a result is first used, `backward` is captured
too, into a graph of its own that becomes the derivative rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import BackwardCFunction, once_differentiable

from primir.errors import UnsupportedError
from primir.frontend.custom_rules import custom_vjp
from primir.frontend.nests import flatten
from primir.frontend.tracing import Traced, trace_inner
from primir.ops import Tensor
from primir.ops.core.elementwise import stop_gradient
from primir.ops.tensor import filled
from primir.torch.refusals import Refusals

if TYPE_CHECKING:
    from primir.torch.tracer import Tracer

# A `backward` may apply another function, whose own `backward` applies the first.
_MAX_NESTING = 4
_ONCE_DIFFERENTIABLE = once_differentiable(print).__code__


class CustomFunctions:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.memory = tracer, tracer.memory
        self._attached: set[Any] = set()
        self._nesting = 0

    def attach(self, tensor: torch.Tensor) -> None:
        node = None if id(tensor) in self.tracer.inputs else self.tracer.grad_fn(tensor)
        if isinstance(node, BackwardCFunction) and node not in self._attached:
            self._attached.add(node)
            self._attach(node)

    def _attach(self, node: Any) -> None:
        if node.name().startswith("BackwardHookFunction"):
            raise UnsupportedError("a module has a backward hook")
        if node._forward_cls.backward.__code__ is _ONCE_DIFFERENTIABLE:
            raise UnsupportedError(f"{node.name()} is marked @once_differentiable")
        if self._nesting == _MAX_NESTING:
            raise UnsupportedError(f"{node.name()} applies autograd functions without end")
        outputs = [self._tensor_at(node, position) for position in range(len(node._input_metadata))]
        inputs = [self._tensor_at(*edge) for edge in node.next_functions if edge[0] is not None]
        if any(x is None for x in inputs):
            raise UnsupportedError(f"an input of {node.name()} has changed in place")
        xs = [self.tracer.operand(x).value for x in inputs]
        slots = [self.memory[y] for y in outputs if y is not None]
        ys = [stop_gradient(self.tracer.convert(slot.tensor)) for slot in slots]
        for slot, y in zip(slots, ys):
            self.memory.take_over(slot, y)
        self._nesting += 1
        with self.memory.restored():
            backward = trace_inner(
                lambda *cotangents: self._backward(node, outputs, inputs, cotangents),
                flatten(tuple(ys))[1],
                ys,
            )
        self._nesting -= 1
        for slot, y in zip(slots, _with_vjp(ys, xs, backward)):
            self.memory.take_over(slot, y)

    def _tensor_at(self, node: Any, position: int) -> Any:
        """The tensor whose gradient flows into this input of `node`."""
        if hasattr(node, "variable"):
            return node.variable
        tensors = (slot.tensor for slot in self.memory.slots.values() if slot.tensor.requires_grad)
        return next((t for t in tensors if self.tracer.grad_fn(t) is node and t.output_nr == position), None)

    def _backward(
        self, node: Any, outputs: list[Any], inputs: list[torch.Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        tracer, values = self.tracer, iter(cotangents)
        seeds = [None if y is None else torch.empty_like(y, requires_grad=True) for y in outputs]
        for seed in (seed for seed in seeds if seed is not None):
            self.memory.allocate(seed, next(values), live=True)
            tracer.inputs.add(id(seed))
        with tracer.with_autograd(), torch.enable_grad(), tracer, Refusals():
            gradients = node.apply(*seeds)
            gradients = gradients if isinstance(gradients, tuple) else (gradients,)
            wanted = (g for g, needed in zip(gradients, node.needs_input_grad) if needed)
            fitted = [g if g is None else g.sum_to_size(x.shape).to(x.dtype) for g, x in zip(wanted, inputs)]
        results = [
            filled(tracer.symbols.type(x), 0) if g is None else tracer.operand(g).value
            for g, x in zip(fitted, inputs, strict=True)
        ]
        tracer.inputs.difference_update(map(id, seeds))
        return results


def _with_vjp(ys: list[Tensor], xs: list[Tensor], backward: Traced) -> list[Tensor]:
    """`ys` as a function of `xs`. Where `backward` reads one of them, later orders see that function too."""
    own = {y.value: position for position, y in enumerate(ys)}
    read = [own.get(x.value) for x in backward.captured]

    @custom_vjp
    def function(ys: list[Tensor], xs: list[Tensor], saved: list[Tensor]) -> list[Tensor]:
        return ys

    def forward(ys: list[Tensor], xs: list[Tensor], saved: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = function(ys, xs, saved)
        return results, [x if position is None else results[position] for x, position in zip(saved, read)]

    function.defvjp(forward, lambda saved, seeds: (None, backward._replace(captured=saved)(seeds), None))
    return function(ys, xs, backward.captured)
