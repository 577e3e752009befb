"""An op that primir lacks runs in PyTorch, in the middle of a compiled program. So do its derivatives."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_flatten

from primir.backends.registry import register_kernel
from primir.errors import UnsupportedError
from primir.frontend.importing.library import random
from primir.ir import Attrs, Op, TensorType, current_builder, is_float
from primir.ops import Tensor, as_tensor
from primir.ops.operator import declare
from primir.ops.registry import extended
from primir.torch.symbols import SYMBOLIC
from primir.torch.tensors import from_array, tensors_in, to_array
from primir.transforms.forward import Tangents
from primir.transforms.regions import select, spread
from primir.transforms.reverse import Backward

if TYPE_CHECKING:
    from primir.torch.lowering import Arguments
    from primir.torch.tracer import Tracer

Function = Callable[[list[torch.Tensor]], list[torch.Tensor]]

_TENSOR, _NUMBER = object(), object()
# These ops read more than their operands' values: strides, or a workspace that another op has filled.
_ON_MEMORY = re.compile("as_strided|mkldnn")

pytorch = declare(__file__, "internal").pytorch
pytorch.shape(lambda operands, *, function, types: list(types))


@register_kernel(pytorch)
def _(operands: list[np.ndarray], *, function: Function, types: Any) -> tuple[np.ndarray, ...]:
    with torch.autocast("cpu", enabled=False), torch.inference_mode(False):
        return tuple(map(to_array, function([from_array(np.array(array)) for array in operands])))


# Programs without this op need not be keyed on its kernel, and those with it are never cached.
extended.discard(pytorch.definition)


def _emit(function: Function, operands: Sequence[Tensor], types: Sequence[TensorType]) -> list[Tensor]:
    attrs = Attrs(function=function, types=tuple(types))
    return list(map(Tensor, current_builder().emit(pytorch.definition, [x.value for x in operands], attrs)))


@dataclass(eq=False, repr=False)
class _AtenCall:
    """Takes the op's tensors and symbolic numbers, then any seed. Gives its results, then its writes."""

    op: OpOverload
    leaves: list[Any]
    tree: Any
    written: list[int]

    def __call__(self, operands: list[torch.Tensor]) -> list[torch.Tensor]:
        given = iter(operands)
        leaves: list[Any] = [
            next(given) if x is _TENSOR else next(given).item() if x is _NUMBER else x for x in self.leaves
        ]
        for position in self.written:
            leaves[position] = leaves[position].clone()
        args, kwargs = self.tree.unflatten(leaves)
        with torch.random.fork_rng([], enabled=(seed := next(given, None)) is not None):
            if seed is not None:
                torch.default_generator.manual_seed(int(seed))
            return [*tensors_in(self.op(*args, **kwargs)), *(leaves[position] for position in self.written)]

    def __repr__(self) -> str:
        return str(self.op)


@dataclass(eq=False, repr=False)
class _Vjp:
    """Takes the operands of `function`, then the `given` cotangents. Gives the `wanted` gradients."""

    function: Function
    wanted: list[bool]
    given: list[bool]

    def __call__(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        operands, cotangents = tensors[: len(self.wanted)], tensors[len(self.wanted) :]
        inputs = [x.requires_grad_() for x in select(operands, self.wanted)]
        with torch.enable_grad():
            pairs = zip(select(self.function(operands), self.given), cotangents)
            total: Any = sum((y * ct).sum() for y, ct in pairs if y.requires_grad)
            if isinstance(total, int):
                return list(map(torch.zeros_like, inputs))
            return list(torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True))

    def __repr__(self) -> str:
        return f"vjp({self.function})"


def _pullback(op: Op, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
    function = op.attrs["function"]

    def backward(cotangents: Tangents) -> Tangents:
        given = [ct is not None and is_float(ct.dtype) for ct in cotangents]
        seeds: Any = compress(cotangents, given)
        types = [x.type for x in select(operands, wanted)]
        return spread(_emit(_Vjp(function, wanted, given), [*operands, *seeds], types), wanted)

    return _emit(function, operands, op.attrs["types"]), backward


pytorch.definition.attach("pullback", _pullback)


def run_in_pytorch(tracer: Tracer, op: OpOverload, arguments: Arguments, results: Any) -> list[Tensor]:
    sizes = [size for tensor in tensors_in(results) for size in tensor.shape]
    if isinstance(results, SYMBOLIC) or any(map(tracer.symbols.is_new, sizes)) or _ON_MEMORY.search(str(op)):
        raise UnsupportedError(f"{op} is not supported")
    args, kwargs = arguments
    given = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
    targets = tensors_in([given.get(a.name) for a in op._schema.arguments if a.alias_info and a.is_write])
    leaves, tree = tree_flatten((list(args), kwargs))
    written = [next(i for i, leaf in enumerate(leaves) if leaf is target) for target in targets]
    operands = [as_tensor(tracer.convert(x)) for x in leaves if isinstance(x, (torch.Tensor, *SYMBOLIC))]
    if torch.Tag.nondeterministic_seeded in op.tags:
        operands.append(random.bits(tracer.new_key()))
    template = [_TENSOR if torch.is_tensor(x) else _NUMBER if isinstance(x, SYMBOLIC) else x for x in leaves]
    types = [tracer.symbols.type(tensor) for tensor in tensors_in([results, targets])]
    values = _emit(_AtenCall(op, template, tree, written), operands, types)
    live = any(tracer.memory[tensor].storage.live for tensor in tensors_in(leaves))
    for target in reversed(targets):
        tracer.memory.write(tracer.memory[target], values.pop(), live)
    return values
