"""Follows the ATen ops that a function runs on fake tensors, below autograd, and emits primir's for them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode

import primir
from primir.errors import UnsupportedError
from primir.frontend.importing.library import literal_or_weight, pr, random
from primir.frontend.tracing import frozen_copy
from primir.ir import Origin, current_tags, tagged
from primir.ops import Tensor, as_tensor
from primir.ops.core.control import checked_as
from primir.ops.core.elementwise import stop_gradient
from primir.ops.dim import to_dim
from primir.ops.promotion import cast
from primir.torch.converters import converter_for, name_of, pure_form
from primir.torch.custom_functions import CustomFunctions
from primir.torch.lowering import lower, traced_in
from primir.torch.memory import Memory, Slot, Storage
from primir.torch.symbols import Symbols
from primir.torch.tensors import is_plain, is_real, numpy_dtype, tensors_in, to_array
from primir.torch.viewing import resize, view

aten = torch.ops.aten

LIBRARY_FOLDERS = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (torch, primir))
# These arguments have no `grad_fn`, since the op's own derivative knows that they depend on its input.
_SAVED_STATISTICS = {
    aten.native_layer_norm_backward.default: (3, 4),
    aten.native_batch_norm_backward.default: (5, 6),
    aten.batch_norm_backward.default: (5, 6),
}


class Tracer(TorchDispatchMode):
    """`lift` gives the value of a real tensor that the function has reached, and `seed` an integer scalar."""

    def __init__(
        self, symbols: Symbols, lift: Callable[[torch.Tensor], None], seed: Callable[[], Tensor]
    ) -> None:
        super().__init__()
        self.symbols, self.lift, self.seed = symbols, lift, seed
        self.memory = Memory(self.passes_gradient)
        self.custom_functions = CustomFunctions(self)
        self.inputs: set[int] = set()
        self.differentiated: set[int] = set()
        """The tensors that ops have read while they required grad."""
        self.reads_storage = False
        """Whether an op has addressed memory by strides and an offset."""
        self.depth = 0
        """How many ops are being carried out. Autograd sees the outermost alone."""
        self._keys = 0
        self._stand_ins: dict[int, torch.Tensor] = {}
        self._dispatch_keys = (
            torch._C._dispatch_tls_local_include_set(),
            torch._C._dispatch_tls_local_exclude_set(),
        )

    def with_autograd(self) -> Any:
        """Inside an op, autograd is switched off. In this block it is on again."""
        return torch._C._ForceDispatchKeyGuard(*self._dispatch_keys)

    def grad_fn(self, tensor: torch.Tensor) -> Any:
        # A view whose base has changed makes a new `grad_fn` when asked.
        with self.with_autograd():
            return tensor.grad_fn

    def passes_gradient(self, tensor: torch.Tensor) -> bool:
        if not tensor.requires_grad or id(tensor) in self.inputs:
            return tensor.requires_grad
        # Under saved-tensor hooks, autograd hands back a saved leaf as another tensor with the same edge.
        with self.with_autograd(), torch.enable_grad():
            if tensor.grad_fn is not None or tensor._base is not None:
                return tensor.grad_fn is not None
            accumulator: Any = torch.autograd.graph.get_gradient_edge(tensor).node
            return id(accumulator.variable) in self.inputs

    def slot(self, tensor: torch.Tensor, is_read: bool = True) -> Slot:
        if id(tensor) not in self.memory.slots:
            if not is_real(tensor):
                raise UnsupportedError("it uses a tensor that is left over from an earlier capture")
            self.lift(tensor)
            self._stand_ins[id(tensor)] = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype
            )
        if is_read and tensor.requires_grad and not self.depth:
            if is_real(tensor) and not self.memory[tensor].storage.live:
                # It was frozen when it was first read. Those reads keep an input that gets no gradient.
                self.lift(tensor)
            # The function may have called `requires_grad_` on an input.
            self.memory[tensor].storage.live |= id(tensor) in self.inputs
            self.custom_functions.attach(tensor)
            self.differentiated.add(id(tensor))
        return self.memory[tensor]

    def operand(self, tensor: torch.Tensor, grad_enabled: bool = True, is_statistic: bool = False) -> Slot:
        """The tensor's present value, in memory of its own, cut off from gradients where autograd would."""
        slot = self.slot(tensor)
        value, live = self.fitted(self.memory.read(slot), tensor), slot.storage.live
        if live and not self.depth and not (grad_enabled and (is_statistic or self.passes_gradient(tensor))):
            value, live = stop_gradient(value), False
        return Slot(tensor, Storage(live), value)

    def fitted(self, value: Any, tensor: torch.Tensor) -> Tensor:
        """`value` with the type of `tensor`, whose sizes PyTorch may write differently."""
        value = cast(value, numpy_dtype(tensor.dtype))
        for size, ours in zip(tensor.shape, value.sizes):
            if self.symbols.is_new(size):
                self.symbols.define(size, to_dim(ours))
        value = pr.reshape(value, ()) if value.ndim and not tensor.ndim else Tensor(value.value)
        return checked_as(value, self.symbols.type(tensor), "an ATen op")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.namespace == "profiler" or name_of(op).startswith("sym_"):
            return op(*args, **kwargs)
        if self.depth:
            return self._dispatch(op, args, kwargs)
        tags = current_tags()
        in_backward = torch._C._current_autograd_node() is not None
        with tagged(tags._replace(origin=tags.origin or Origin([_user_line()]), derived=in_backward)):
            return self._dispatch(op, args, kwargs)

    def _dispatch(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op is aten.lift_fresh.default and is_real(args[0]):
            return self._constant(args[0])
        if "c10d" in op.namespace:
            raise UnsupportedError(f"{op} talks to other processes")
        if kwargs.get("generator") is not None:
            raise UnsupportedError(f"{op} draws from a generator of its own")
        if (self.depth or op.is_view) and op._can_decompose() and not converter_for(op):
            with self:
                return op.decompose(*args, **kwargs)
        if op is aten.resize_.default:
            return resize(self, *args)
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return view(self, op, args, kwargs)
        if outs := [argument.name for argument in op._schema.arguments if argument.is_out]:
            return self._into(op, args, kwargs, outs)
        grad_enabled = bool(self.depth) or torch.is_grad_enabled()
        statistics = {id(args[position]) for position in _SAVED_STATISTICS.get(op, ())}
        operands = [
            self.operand(tensor, grad_enabled, id(tensor) in statistics)
            for tensor in tensors_in([args, [*kwargs.values()]])
        ]
        results = self.on_fakes(op, args, kwargs)
        if op._schema.returns and op._schema.returns[0].alias_info:
            results = args[0]
        with self.memory.isolated(operands, grad_enabled), self.nested():
            live = any(slot.storage.live for slot in operands)
            self._store(results, lower(self, op, (args, kwargs), results), live, op._schema.is_mutable)
        return results

    def on_fakes(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Given real tensors and numbers alone, the fake mode would really compute, and really write."""

        def fake(x: Any) -> Any:
            if isinstance(x, list | tuple):
                return list(map(fake, x))
            return self._stand_ins.get(id(x), x)

        # A fake convolution asks which library would run it, which depends on the size of the batch.
        is_convolution = name_of(op).startswith("convolution")
        with self.symbols.environment.suppress_guards() if is_convolution else nullcontext():
            results = op(*fake(args), **{name: fake(value) for name, value in kwargs.items()})
        if not all(map(is_plain, tensors_in(results))):
            raise UnsupportedError(f"{op} gives a tensor that is sparse, or not in main memory")
        for tensor in tensors_in(results):
            self.symbols.decide_contiguity(tensor)
        return results

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def _constant(self, real: torch.Tensor) -> torch.Tensor:
        numpy_dtype(real.dtype)
        with unset_fake_temporarily():
            value = literal_or_weight(frozen_copy(to_array(real)), "constant")
        result = aten.lift_fresh.default(real)
        self.memory.allocate(result, value, live=False)
        return result

    def convert(self, argument: Any) -> Any:
        """An op's argument on primir's tensors and sizes."""
        if isinstance(argument, torch.Tensor):
            return self.fitted(self.memory.read(self.slot(argument)), argument)
        if isinstance(argument, list | tuple):
            return list(map(self.convert, argument))
        return self.symbols.number(argument)

    def _store(self, results: Any, values: list[Any], live: bool, may_write: bool) -> None:
        for result, value in zip(traced_in(results), values, strict=True):
            if not isinstance(result, torch.Tensor):
                if self.symbols.is_new(result):
                    self.symbols.define(result, Tensor(as_tensor(value).value, weak=True))
            elif may_write and id(result) in self.memory.slots:
                self.memory.write(self.memory[result], self.fitted(value, result), live)
            else:
                self.memory.allocate(result, self.fitted(value, result), live)

    def _into(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], names: list[str]) -> Any:
        """An op with `out=`, as its pure form and a copy."""
        if (pure := pure_form(op)) is None:
            raise UnsupportedError(f"{op} is not supported")
        outs = [kwargs[name] for name in names]
        with self:
            results = pure(*args, **{name: value for name, value in kwargs.items() if name not in names})
            for out, result in zip(tensors_in(outs), tensors_in(results), strict=True):
                out.resize_(result.shape).copy_(result)
        return outs[0] if len(outs) == 1 else tuple(outs)

    def new_key(self) -> Tensor:
        self._keys += 1
        return random.fold_in(random.key(self.seed()), self._keys)


def _user_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and (file := frame.f_code.co_filename).startswith(LIBRARY_FOLDERS):
        frame = frame.f_back
    return f"{file}:{frame.f_lineno}" if frame else "<unknown>"
