"""Turns the ATen ops that a function runs on fake tensors into primir's ops.

Each op goes the first of these ways that works: our converter, a decomposition into other ATen ops, or a
call back into PyTorch.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode

import primir
from primir.errors import Error, UnsupportedError
from primir.frontend.importing.library import literal_or_weight, pr, random
from primir.frontend.tracing import frozen_copy
from primir.ir import Origin, current_tags, tagged
from primir.ops import Tensor, as_tensor
from primir.ops.core.control import checked_as
from primir.ops.core.elementwise import stop_gradient
from primir.ops.dim import Dim, to_dim
from primir.ops.promotion import cast
from primir.shape import evaluate
from primir.torch.converters import Call, converter_for, decomposition_for, inverses, name_of, pure_form
from primir.torch.converters.views import replaced_by_position, strided_view
from primir.torch.custom_functions import CustomFunctions
from primir.torch.memory import Memory, Slot, Storage, View
from primir.torch.symbols import SYMBOLIC, Symbols
from primir.torch.tensors import is_plain, is_real, numpy_dtype, tensors_in, to_array

aten = torch.ops.aten
Arguments = tuple[Sequence[Any], dict[str, Any]]

LIBRARY_FOLDERS = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (torch, primir))


class _Lacking(Exception):
    """A decomposition has come to an op that primir lacks."""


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
            return id(torch.autograd.graph.get_gradient_edge(tensor).node.variable) in self.inputs

    def slot(self, tensor: torch.Tensor, is_read: bool = True) -> Slot:
        if id(tensor) not in self.memory.slots:
            if not is_real(tensor):
                raise UnsupportedError("it uses a tensor that is left over from an earlier capture")
            self.lift(tensor)
            self._stand_ins[id(tensor)] = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype
            )
        if is_read and tensor.requires_grad and not self.depth:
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
        if kwargs.get("generator") is not None:
            raise UnsupportedError(f"{op} draws from a generator of its own")
        if (self.depth or op.is_view) and op._can_decompose() and not converter_for(op):
            with self:
                return op.decompose(*args, **kwargs)
        if op.is_view or torch.Tag.inplace_view in op.tags or op in _CHANGE_LAYOUT:
            return self._view(op, args, kwargs)
        if outs := [argument.name for argument in op._schema.arguments if argument.is_out]:
            return self._into(op, args, kwargs, outs)
        grad_enabled = bool(self.depth) or torch.is_grad_enabled()
        statistics = {id(args[position]) for position in _SAVED_STATISTICS.get(op, ())}
        operands = [
            self.operand(tensor, grad_enabled, id(tensor) in statistics)
            for tensor in tensors_in([args, [*kwargs.values()]])
        ]
        results = self._on_fakes(op, args, kwargs)
        if op._schema.returns and op._schema.returns[0].alias_info:
            results = args[0]
        with self.memory.isolated(operands, grad_enabled), self.nested():
            live = any(slot.storage.live for slot in operands)
            self._store(results, self._lower(op, (args, kwargs), results), live, op._schema.is_mutable)
        return results

    def _on_fakes(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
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

    def _lower(self, op: OpOverload, arguments: Arguments, results: Any) -> list[Any]:
        """A value for each tensor or symbolic number in `results`."""
        values = self._by_converter(op, arguments, results)
        if not _traced_in(results) and not op._schema.is_mutable:
            return []
        if values is NotImplemented:
            values = self._by_decomposition(op, arguments, results)
        if values is NotImplemented and self.depth > 1:
            raise _Lacking
        if values is not NotImplemented and not any(value is None for value in values):
            return values
        from primir.torch.fallback import run_in_pytorch

        theirs = run_in_pytorch(self, op, arguments, results)
        return theirs if values is NotImplemented else [b if a is None else a for a, b in zip(values, theirs)]

    def _by_converter(self, op: OpOverload, arguments: Arguments, results: Any) -> Any:
        if (converter := converter_for(op)) is None:
            return NotImplemented
        args, kwargs = arguments
        call = Call(args, results, self.symbols, self.new_key)
        try:
            values = converter(call, op, self.convert(args), {k: self.convert(v) for k, v in kwargs.items()})
            if values is NotImplemented:
                return values
            pairs = (
                zip(results, values, strict=True)
                if isinstance(results, list | tuple)
                else [(results, values)]
            )
            return [
                self.fitted(value, result)
                if isinstance(result, torch.Tensor) and value is not None
                else value
                for result, value in pairs
                if result is not None
            ]
        except Error:
            return NotImplemented

    def _by_decomposition(self, op: OpOverload, arguments: Arguments, results: Any) -> Any:
        args, kwargs = arguments
        in_place = op._schema.is_mutable and name_of(op).endswith("_") and results is not None
        function = (in_place and pure_form(op)) or decomposition_for(op)
        if function is None or self.depth > _MAX_DEPTH:
            return NotImplemented
        try:
            with self:
                given = function(*args, **kwargs)
        except (_Lacking, NotImplementedError):
            return NotImplemented
        if given is NotImplemented:
            return given
        pairs = zip(results, given) if isinstance(results, list | tuple) else [(results, given)]
        return [self.convert(value) for result, value in pairs if _traced_in(result)]

    def _store(self, results: Any, values: list[Any], live: bool, may_write: bool) -> None:
        for result, value in zip(_traced_in(results), values, strict=True):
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

    def _view(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        source, in_place = args[0], op._schema.is_mutable
        parent = self.slot(source, is_read=op is not aten.detach.default)
        if op is aten.resize_.default:
            return self._resize(source, args[1])
        if in_place and id(source) in self.inputs:
            raise UnsupportedError(f"{op} changes the shape of an input")
        pure = pure_form(op) if in_place else op
        if pure is None or not (converter := converter_for(pure)):
            raise UnsupportedError(f"the view {op} is not supported")
        if name_of(pure) == "squeeze":
            _decide_squeezed(source, *args[1:])
        type, rest = self.symbols.type(source), self.convert(args[1:])
        named = {name: self.convert(value) for name, value in kwargs.items()}
        results = self._on_fakes(op, args, kwargs)
        tensors, replay = tensors_in(results), partial(_replay, pure, rest, named)

        def select_all(x: Tensor) -> Any:
            call = Call(args, results, self.symbols, self.new_key)
            return converter(call, pure, [checked_as(x, type.with_dtype(x.dtype), "a view"), *rest], named)

        if pure is aten.as_strided.default:
            parent, self.reads_storage = parent.lineage()[0], True
            select_all = strided_view(self.symbols, parent.layout, results)  # type: ignore[assignment]
        many, values = isinstance(results, list | tuple), None
        for position, tensor in enumerate(tensors):
            index = position if many else None
            select = partial(_select, select_all, index)
            undo = inverses.get(name_of(pure))
            view = View(
                select,
                partial(_undo, undo, type, rest) if undo else partial(replaced_by_position, select),
                None if _depends_on_data(rest) or pure is aten.as_strided.default else partial(replay, index),
                detaches=pure is aten.detach.default,
                seen_by_autograd=not self.depth,
            )
            values = select_all(self.memory.read_for(view, parent)) if values is None else values
            self.memory.add_view(
                tensor, parent, view, self.fitted(values[position] if many else values, tensor)
            )
        return results

    def _resize(self, tensor: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if tensor.numel() or id(tensor) in self.inputs:
            raise UnsupportedError("resize_ is supported only on an empty tensor that the function has made")
        type = self.symbols.type(tensor.resize_(shape))
        self.memory.allocate(tensor, pr.zeros(type.shape, type.dtype), live=False)
        return tensor

    def new_key(self) -> Tensor:
        self._keys += 1
        return random.fold_in(random.key(self.seed()), self._keys)


# Decompositions may lead in a circle.
_MAX_DEPTH = 12
# These arguments have no `grad_fn`, since the op's own derivative knows that they depend on its input.
_SAVED_STATISTICS = {
    aten.native_layer_norm_backward.default: (3, 4),
    aten.native_batch_norm_backward.default: (5, 6),
    aten.batch_norm_backward.default: (5, 6),
}
_CHANGE_LAYOUT = (aten.resize_.default, aten.resize_as_.default, aten.set_.source_Tensor, aten.set_.default)


def _traced_in(results: Any) -> list[Any]:
    return [results] if isinstance(results, SYMBOLIC) else tensors_in(results)


def _decide_squeezed(tensor: torch.Tensor, axes: Any = None) -> None:
    """Left alone, PyTorch would take a symbolic size not to be 1, and check nothing."""
    for axis in (
        range(tensor.ndim) if axes is None or not tensor.ndim else [axes] if type(axes) is int else axes
    ):
        if isinstance(size := tensor.shape[axis], torch.SymInt) and size.node.has_hint():
            bool(size == 1)


def _select(select_all: Callable[[Tensor], Any], index: int | None, x: Tensor) -> Tensor:
    return select_all(x) if index is None else select_all(x)[index]


def _undo(
    undo: Callable[..., Tensor], type: Any, arguments: list[Any], parent: Tensor, view: Tensor
) -> Tensor:
    return undo(checked_as(parent, type, "a view"), view, *arguments)


def _depends_on_data(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_depends_on_data, argument))
    return isinstance(argument, Tensor) or (isinstance(argument, Dim) and "_d" in str(argument))


def _replay(
    op: OpOverload,
    args: list[Any],
    kwargs: dict[str, Any],
    index: int | None,
    parent: torch.Tensor,
    sizes: Mapping[str, int],
) -> torch.Tensor:
    def concrete(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(concrete, argument))
        return evaluate(argument.size, sizes) if isinstance(argument, Dim) else argument

    # The parent's strides may differ from those that the capture saw.
    op = aten.reshape.default if op is aten.view.default else op
    results = op(parent, *concrete(args), **kwargs)
    return results if index is None else results[index]


def _user_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and (file := frame.f_code.co_filename).startswith(LIBRARY_FOLDERS):
        frame = frame.f_back
    return f"{file}:{frame.f_lineno}" if frame else "<unknown>"
