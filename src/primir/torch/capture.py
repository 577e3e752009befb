"""Runs a function once on fake tensors, and gives its graph with what is needed to call that on real ones."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import Mock, patch

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config as shape_config

from primir.errors import UnsupportedError
from primir.frontend.importing.library import pr
from primir.ir import Builder, Graph, TensorType
from primir.ir.collector import collector_paused
from primir.ir.types import INT64
from primir.ops import Tensor, as_tensor
from primir.ops.dim import current_example
from primir.rewrite import Rebuild
from primir.shape import Relation
from primir.torch.memory import Slot, View
from primir.torch.refusals import Refusals
from primir.torch.symbols import Symbols
from primir.torch.tensors import Order, dense_order, inverse, is_plain, numpy_dtype
from primir.torch.tracer import Tracer


@dataclass
class Input:
    tensor: torch.Tensor
    """What the function sees: a fake tensor, or a real one that it has reached by itself."""
    order: Order
    """The graph takes the tensor with its axes in this order, which is that of its memory."""
    slot: Slot
    requires_grad: bool
    history: Any
    """Its `grad_fn` before the function runs."""


class Result(NamedTuple):
    """Where a tensor comes from: one of the graph's inputs or outputs, and then views of it."""

    is_input: bool
    position: int
    views: Sequence[View] = ()


@dataclass
class Outputs:
    values: list[Tensor] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    differentiable: list[bool] = field(default_factory=list)
    isolated: list[int] = field(default_factory=list)
    """Those that require grad although no gradient flows from them to an input."""


class Capture:
    """Declare the inputs, call the function in `running`, declare the outputs, and `finish`."""

    def __init__(self) -> None:
        self.symbols = Symbols()
        self.fake_mode = FakeTensorMode(
            allow_non_fake_inputs=True,
            allow_fallback_kernels=False,
            shape_env=self.symbols.environment,
            static_shapes=True,
        )
        self.builder = Builder()
        self.inputs: list[Input] = []
        self.outputs = Outputs()
        self.refusals = Refusals()
        self.seed: Tensor | None = None
        self._positions: dict[Slot, int] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Capture:
        enter = self._stack.enter_context
        enter(collector_paused())
        # Without this, PyTorch would fix every size that is 1.
        enter(shape_config.patch(backed_size_oblivious=True))  # type: ignore[attr-defined]
        grad_enabled = torch.is_grad_enabled()
        enter(self.builder)
        # Fake tensors log each error that they raise, and autocast would keep them in its cache.
        enter(patch.object(logging.getLogger(FakeTensorMode.__module__), "disabled", True))
        self._stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Saved-tensor hooks, such as those of a checkpoint around the call, must not see fake tensors.
        defer_hooks = torch._C._autograd._saved_tensors_hooks_set_tracing
        self._stack.callback(defer_hooks, defer_hooks(True))
        enter(torch.inference_mode(False))
        enter(self.fake_mode)
        enter(enable_python_dispatcher())
        enter(torch.set_grad_enabled(grad_enabled))
        self._stack.callback(current_example.reset, current_example.set(self.symbols.example))
        self.tracer = Tracer(self.symbols, self._lift, self._seed)
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @contextmanager
    def running(self) -> Iterator[None]:
        generator = Mock(wraps=torch.default_generator)
        with patch.object(torch.random, "default_generator", generator), self.tracer, self.refusals:
            yield
        if self.seed is not None and (generator.manual_seed.called or generator.set_state.called):
            raise UnsupportedError("it draws random numbers, and sets the generator's seed or state")

    def add_input(self, real: torch.Tensor, name: str, dynamic: Collection[int]) -> torch.Tensor:
        """A fake tensor like `real`, whose `dynamic` axes have symbolic sizes."""
        shape: list[Any] = [
            self.symbols.new_size(f"{name}_{axis}", size) if axis in dynamic and size else size
            for axis, size in enumerate(real.shape)
        ]
        order = dense_order(real.shape, real.stride())
        # Leaving gaps keeps `contiguous` and `reshape` from sharing memory where they would not.
        strides, step = [0] * real.ndim, 2 if order is None else 1
        for axis in reversed(order or range(real.ndim)):
            strides[axis], step = step, step * (shape[axis] if real.shape[axis] else 1)
        return self.add_fake(shape, strides, real, name, order)

    def add_fake(
        self, shape: Sequence[Any], strides: Sequence[Any], like: Any, name: str, order: Order | None = None
    ) -> torch.Tensor:
        fake = torch.empty_strided(shape, strides, dtype=like.dtype)
        if like.requires_grad and like.is_leaf:
            fake.requires_grad_()
        elif like.requires_grad:
            with torch.enable_grad():
                fake.copy_(torch.empty((), dtype=like.dtype, requires_grad=True))
        self._declare(fake, name, order)
        return fake

    def _lift(self, real: torch.Tensor) -> None:
        if not is_plain(real) or type(real) not in (torch.Tensor, torch.nn.Parameter):
            raise UnsupportedError("it uses a tensor that is sparse, of a subclass, or not in main memory")
        self._declare(real, f"captured{len(self.inputs)}", dense_order(real.shape, real.stride()))

    def _declare(self, tensor: torch.Tensor, name: str, order: Order | None) -> None:
        order = order or tuple(range(tensor.ndim))
        shape = self.symbols.shape(tensor.shape)
        type = TensorType(tuple(shape[axis] for axis in order), numpy_dtype(tensor.dtype))
        value = pr.permute_dims(Tensor(self.builder.input(type, name)), inverse(order))
        slot = self.tracer.memory.allocate(tensor, value, live=tensor.requires_grad)
        self.tracer.inputs.add(id(tensor))
        self.inputs.append(Input(tensor, order, slot, tensor.requires_grad, tensor.grad_fn))

    def _seed(self) -> Tensor:
        if self.seed is None:
            self.seed = Tensor(self.builder.new_value(TensorType((), INT64), None, "seed"))
        return self.seed

    def add_results(self, tensors: Sequence[torch.Tensor]) -> list[Result]:
        """Declares outputs. Tensors that share memory with an input or with each other will do so again."""
        if any(x.is_leaf and id(x) in self.tracer.differentiated - self.tracer.inputs for x in tensors):
            raise UnsupportedError("it makes a tensor that requires grad, computes with it, and returns it")
        slots = [self.tracer.slot(tensor) for tensor in tensors]
        owners = [slot.lineage()[0] for slot in dict.fromkeys(slots)]
        inputs = {input.slot: position for position, input in enumerate(self.inputs)}
        results = []
        for slot in slots:
            owner, *steps = slot.lineage()
            views: Any = [step.view for step in steps]
            if not self._can_replay(slot, owner, views) or (owner not in inputs and owners.count(owner) == 1):
                results.append(Result(False, self.add_output(slot)))
            elif owner in inputs:
                results.append(Result(True, inputs[owner], views))
            else:
                results.append(Result(False, self.add_output(owner), views))
        return results

    def _can_replay(self, slot: Slot, owner: Slot, views: list[View]) -> bool:
        flows = self.tracer.passes_gradient(owner.tensor) and not any(view.detaches for view in views)
        return (
            all(view.replay for view in views)
            and self.tracer.memory[owner.tensor] is owner
            and flows == self.tracer.passes_gradient(slot.tensor)
        )

    def add_output(self, slot: Slot, order: Order | None = None) -> int:
        """The position of an output with the tensor's value, laid out as the tensor is."""
        if slot not in self._positions:
            tensor = slot.tensor
            operand = self.tracer.operand(tensor)
            order = order or self.symbols.order(tensor.shape, tensor.stride()) or tuple(range(tensor.ndim))
            self._positions[slot] = self._append(
                pr.permute_dims(operand.value, order), order, operand.storage.live
            )
            if tensor.requires_grad and not operand.storage.live and id(tensor) not in self.tracer.inputs:
                self.outputs.isolated.append(self._positions[slot])
        return self._positions[slot]

    def add_value(self, value: Any) -> int:
        """The position of a new output, for a number or for a tensor in row-major order."""
        x = self.tracer.operand(value).value if torch.is_tensor(value) else self.symbols.number(value)
        return self._append(as_tensor(x), (), differentiable=False)

    def _append(self, value: Tensor, order: Order, differentiable: bool) -> int:
        self.outputs.values.append(value)
        self.outputs.orders.append(order)
        self.outputs.differentiable.append(differentiable)
        return len(self.outputs.values) - 1

    def written(self) -> list[int]:
        """The inputs that the function has changed in place."""
        return [position for position, input in enumerate(self.inputs) if input.slot.storage.version]

    def finish(self, names: Callable[[int], str] = "output{}".format) -> tuple[Graph, list[Relation]]:
        """The graph, whose last input is the seed if it needs one, and what its sizes must satisfy."""
        solved, relations = self.symbols.settle()
        self.builder.inputs += [self.seed.value] if self.seed is not None else []
        values = [x.value for x in self.outputs.values]
        graph = self.builder.finish(values, list(map(names, range(len(values)))))
        guards = (relation.substitute(solved) for relation in relations)
        return Rebuild(solved)(graph) if solved else graph, [g for g in guards if g.decide() is not True]
