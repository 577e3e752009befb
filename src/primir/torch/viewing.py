"""Ops whose results share memory with their first argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch._ops import OpOverload

from primir.errors import UnsupportedError
from primir.frontend.importing.library import pr
from primir.ops import Tensor
from primir.ops.core.control import checked_as
from primir.ops.dim import Dim
from primir.shape import evaluate
from primir.torch.converters import Call, converter_for, inverses, name_of, pure_form
from primir.torch.converters.views import replaced_by_position, strided_view
from primir.torch.memory import View
from primir.torch.tensors import tensors_in

if TYPE_CHECKING:
    from primir.torch.tracer import Tracer

aten = torch.ops.aten


def view(tracer: Tracer, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """An op such as `t_` makes its argument a view of what it was."""
    source, symbols, in_place = args[0], tracer.symbols, op._schema.is_mutable
    parent = tracer.slot(source, is_read=op is not aten.detach.default)
    if in_place and id(source) in tracer.inputs:
        raise UnsupportedError(f"{op} changes the shape of an input")
    pure = pure_form(op) if in_place else op
    if pure is None or not (converter := converter_for(pure)):
        raise UnsupportedError(f"the view {op} is not supported")
    if name_of(pure) == "squeeze":
        _decide_squeezed(source, *args[1:])
    type, rest = symbols.type(source), tracer.convert(args[1:])
    named = {name: tracer.convert(value) for name, value in kwargs.items()}
    results = tracer.on_fakes(op, args, kwargs)
    strided = (
        strided_view(symbols, parent.lineage()[0].layout, results) if name_of(pure) == "as_strided" else None
    )
    if strided:
        parent, tracer.reads_storage = parent.lineage()[0], True

    def select_all(x: Tensor) -> list[Tensor]:
        if strided:
            return [strided(x)]
        call = Call(args, results, symbols, tracer.new_key)
        views = converter(call, pure, [checked_as(x, type.with_dtype(x.dtype), "a view"), *rest], named)
        return views if isinstance(views, list) else [views]

    def replace(select: Callable[[Tensor], Tensor], x: Tensor, part: Tensor) -> Tensor:
        if inverse := inverses.get(name_of(pure)):
            return inverse(checked_as(x, type, "a view"), part, *rest)
        return replaced_by_position(select, x, part)

    values: list[Tensor] = []
    replays = not strided and _follows_from_sizes(rest, symbols.hints)
    for position, tensor in enumerate(tensors_in(results)):
        select = partial(lambda position, x: select_all(x)[position], position)
        how = View(
            select,
            partial(replace, select),
            partial(_replay, pure, rest, named, position) if replays else None,
            detaches=pure is aten.detach.default,
            seen_by_autograd=not tracer.depth,
        )
        values = values or select_all(tracer.memory.read_for(how, parent))
        tracer.memory.add_view(tensor, parent, how, tracer.fitted(values[position], tensor))
    return results


def resize(tracer: Tracer, tensor: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
    if tensor.shape == tuple(shape):
        return tensor
    tracer.slot(tensor)
    if tensor.numel() or id(tensor) in tracer.inputs:
        raise UnsupportedError("resize_ is supported only on an empty tensor that the function has made")
    type = tracer.symbols.type(tensor.resize_(shape))
    tracer.memory.allocate(tensor, pr.zeros(type.shape, type.dtype), live=False)
    return tensor


def _decide_squeezed(tensor: torch.Tensor, axes: Any = None) -> None:
    """Left alone, PyTorch would take a symbolic size not to be 1, and check nothing."""
    if axes is None or not tensor.ndim:
        axes = range(tensor.ndim)
    for axis in [axes] if type(axes) is int else axes:
        if isinstance(size := tensor.shape[axis], torch.SymInt) and size.node.has_hint():
            bool(size == 1)


def _follows_from_sizes(argument: Any, sizes: Mapping[str, int]) -> bool:
    if isinstance(argument, list):
        return all(_follows_from_sizes(item, sizes) for item in argument)
    return (
        argument.size.symbols <= sizes.keys()
        if isinstance(argument, Dim)
        else not isinstance(argument, Tensor)
    )


def _replay(
    op: OpOverload,
    args: list[Any],
    kwargs: dict[str, Any],
    position: int,
    parent: torch.Tensor,
    sizes: Mapping[str, int],
) -> torch.Tensor:
    def concrete(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(concrete, argument))
        return evaluate(argument.size, sizes) if isinstance(argument, Dim) else argument

    # The parent's strides may differ from those that the capture saw.
    op = aten.reshape.default if op is aten.view.default else op
    return tensors_in(op(parent, *concrete(args), **kwargs))[position]
