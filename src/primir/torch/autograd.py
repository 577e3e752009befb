"""A graph as a node of PyTorch's autograd, to any order.

primir is fastest when it sees the forward and the backward pass in one graph. So a graph with a scalar
output computes that output's gradients along with it, and `backward` only hands them over. Otherwise the
backward graph repeats the forward ops, apart from the costly ones, whose results are kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from primir.errors import UnsupportedError
from primir.ir import Builder, Graph, Op, TensorType, Value, guard, is_float
from primir.ir.collector import collector_paused
from primir.ir.types import FLOAT16
from primir.ops import Tensor
from primir.ops.core.control import checked_as
from primir.ops.tensor import filled
from primir.runtime import runner_for
from primir.runtime.runner import Runner
from primir.shape import estimate, fresh_symbol, symbols_in
from primir.torch.tensors import from_array, to_array
from primir.torch.threads import team_switch
from primir.transforms import pullback
from primir.transforms.decompose import Decompose
from primir.transforms.regions import select, spread

Flags = tuple[bool, ...]

# A product whose results each sum fewer terms than this is as quick to repeat as to store and load.
_COSTLY_TERMS = 128


def run(runner: Runner, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    arrays, switch = list(map(to_array, tensors)), team_switch()
    switch.value = True
    try:
        outputs = runner.shortcut(arrays)
        return list(map(from_array, runner(arrays) if outputs is None else outputs))
    finally:
        switch.value = False


class Differentiable:
    """Runs `graph` on tensors. Gradients flow from its `differentiable` outputs to its `active` inputs."""

    def __init__(
        self, graph: Graph, active: Sequence[bool], differentiable: Sequence[bool], backend: str
    ) -> None:
        self.graph, self.backend = graph, backend
        self.active, self.differentiable = tuple(active), tuple(differentiable)
        self.needs_autograd = any(active) and any(differentiable)
        self.loss = self._scalar_among(self.differentiable)
        """The output whose gradients are computed ahead, since `backward` is expected to start there."""
        self._made: dict[Any, Any] = {}

    @property
    def compilations(self) -> int:
        return sum(part.compilations for part, _ in self._made.values())

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if not self.needs_autograd:
            return run(self._part(self._forward)[0], tensors)
        if torch.is_grad_enabled():
            return _Node.apply(self, *tensors)
        with torch.enable_grad():
            return _Node.apply(self, *tensors)

    def forward(self, ctx: Any, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        # A checkpoint runs this again and expects the same tensors to be saved, while `loss` may change.
        loss = None if torch._C._autograd._top_saved_tensors_default_hooks(False) else self.loss
        count, ctx.loss, ctx.gradients, kept = len(self.differentiable), loss, None, []
        if ctx.loss is None:
            results = run(self._part(self._forward_keeping)[0], inputs)
            kept = results[count:]
        else:
            runner, ctx.reached = self._part(self._joint, ctx.loss)
            results = run(runner, inputs)
            ctx.gradients = results[count:]
        ctx.save_for_backward(*inputs, *kept)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for y, flag in zip(results, self.differentiable) if not flag))
        return tuple(results[:count])

    def backward(self, ctx: Any, cotangents: Sequence[Any]) -> list[Any]:
        given = tuple([ct is not None for ct in cotangents])
        # Autograd can take a gradient for a parameter's `.grad`, without a copy, if nothing else holds it.
        gradients, ctx.gradients = ctx.gradients, None
        if not any(given):
            return [None] * len(self.active)
        seeds = select(cotangents, given)
        if not all(map(torch._C._has_storage, seeds)):
            raise UnsupportedError(
                "a compiled function's backward pass cannot run under vmap, as with is_grads_batched or "
                "vectorize; take the Jacobian inside the function, with torch.func"
            )
        if torch.is_grad_enabled():
            self.loss = None
            operands = [*ctx.saved_tensors[: len(self.active)], *seeds]
            flags = tuple([x.requires_grad for x in operands])
            function, reached = self._part(self._differentiable_backward, given, flags)
            return spread(function(operands), reached)
        if gradients is not None and len(seeds) == 1 and given[ctx.loss]:
            if gradients and (scale := seeds[0].item()) != 1:
                torch._foreach_mul_(gradients, scale)
            return spread(gradients, ctx.reached)
        if gradients is not None:
            self.loss = self._scalar_among(given) if len(seeds) == 1 else None
        runner, reached = self._part(self._backward, given, ctx.loss is None)
        return spread(run(runner, [*ctx.saved_tensors, *seeds]), reached)

    def _scalar_among(self, outputs: Flags) -> int | None:
        # A float16 loss is scaled up before `backward`, so that its gradients do not underflow.
        if any(value.dtype == FLOAT16 for op in self.graph.ops for value in op.results):
            return None
        return next((i for i, y in enumerate(self.graph.outputs) if outputs[i] and not y.shape), None)

    def _part(self, build: Any, *arguments: Any) -> Any:
        """What `build` gives: something that runs, and which inputs it has gradients for."""
        if (part := self._made.get(key := (build.__name__, arguments))) is None:
            with collector_paused():
                part = self._made.setdefault(key, build(*arguments))
        return part

    def _runner(self, graph: Graph) -> Runner:
        return runner_for(self.backend)(graph)

    def _forward(self) -> tuple[Runner, Flags]:
        return self._runner(self.graph), ()

    def _forward_keeping(self) -> tuple[Runner, Flags]:
        return self._runner(_with_outputs(self.graph, [*self.graph.outputs, *self._kept])), ()

    def _joint(self, loss: int) -> tuple[Runner, Flags]:
        with Builder() as builder:
            inputs = [Tensor(builder.input(value.type, value.name)) for value in self.graph.inputs]
            outputs, backward = pullback(self.graph, inputs, self.active)
            with guard(op_role="backward"):
                gradients = backward(
                    [filled(y.type, 1) if i == loss else None for i, y in enumerate(outputs)]
                )
            graph = _finish(builder, [*outputs, *gradients])
        return self._runner(graph), _present(gradients)

    def _backward(self, given: Flags, has_kept: bool) -> tuple[Runner, Flags]:
        graph, reached = self._vjp(given, self._kept if has_kept else [])
        return self._runner(graph), reached

    def _differentiable_backward(self, given: Flags, active: Flags) -> tuple[Differentiable, Flags]:
        graph, reached = self._vjp(given, [])
        function = Differentiable(graph, active, [True] * len(graph.outputs), self.backend)
        function.loss = None
        return function, reached

    def _vjp(self, given: Flags, kept: list[Value]) -> tuple[Graph, Flags]:
        """From the inputs, the `kept` values and the `given` cotangents, to the gradients that exist."""
        graph = _with_outputs(self.graph, [*kept, *select(self.graph.outputs, given)])
        with Builder() as builder:
            inputs = [Tensor(builder.input(value.type, value.name)) for value in graph.inputs]
            known = [Tensor(builder.input(value.type, "kept")) for value in kept]
            outputs, backward = pullback(graph, inputs, self.active, known)
            with guard(op_role="backward"):
                seeds = [
                    checked_as(Tensor(builder.input(self._declared(y.type), "cotangent")), y.type, "autograd")
                    for y in outputs[len(kept) :]
                ]
                gradients = backward([*[None] * len(kept), *seeds])
            return _finish(builder, gradients), _present(gradients)

    @cached_property
    def _given_symbols(self) -> frozenset[str]:
        return symbols_in(size for value in self.graph.inputs for size in value.shape)

    def _declared(self, type: TensorType) -> TensorType:
        """An input cannot share a size that the graph derives from data, so it gets one of its own."""
        return type.with_shape(
            n if symbols_in([n]) <= self._given_symbols else fresh_symbol() for n in type.shape
        )

    @cached_property
    def _kept(self) -> list[Value]:
        results = [value for op in self.graph.ops if _is_costly(op) for value in op.results]
        candidates = [v for v in results if is_float(v.dtype) and symbols_in(v.shape) <= self._given_symbols]
        if not candidates:
            return []
        backward = Decompose(lambda op: op.forward is not None)(self._vjp(self.differentiable, candidates)[0])
        uses = backward.uses()
        return [value for value, input in zip(candidates, backward.inputs[len(self.active) :]) if uses[input]]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Differentiable, *inputs: torch.Tensor) -> Any:
        ctx.function = function
        return function.forward(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        return None, *ctx.function.backward(ctx, cotangents)


def _is_costly(op: Op) -> bool:
    if op.name in ("matmul", "linear"):
        return estimate(op.operands[0].shape[-1]) >= _COSTLY_TERMS
    return op.name.startswith("conv") or op.name == "scaled_dot_product_attention"


def _with_outputs(graph: Graph, outputs: list[Value]) -> Graph:
    return replace(graph, outputs=outputs, output_names=_names(outputs)).pruned()


def _finish(builder: Builder, results: Sequence[Tensor | None]) -> Graph:
    values = [y.value for y in results if y is not None]
    return builder.finish(values, _names(values))


def _names(outputs: list[Value]) -> list[str]:
    return [f"output{position}" for position in range(len(outputs))]


def _present(gradients: Sequence[Tensor | None]) -> Flags:
    return tuple(gradient is not None for gradient in gradients)
