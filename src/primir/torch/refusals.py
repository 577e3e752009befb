"""What is left to PyTorch, and how the user hears of it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from primir.errors import UnsupportedError
from primir.ir import Graph
from primir.torch.tensors import is_real, tensors_in

_Tensor: Any = torch.Tensor
_REASONS = {
    **dict.fromkeys([_Tensor.backward, torch.autograd.backward], "it calls backward"),
    **dict.fromkeys([_Tensor.grad.__get__, _Tensor.grad.__set__], "it uses a tensor's .grad"),
    **dict.fromkeys([_Tensor.register_hook, _Tensor.retain_grad], "it hooks a tensor's gradient"),
    **dict.fromkeys([_Tensor.numpy, _Tensor.__array__], "it hands a tensor to NumPy"),
    _Tensor.data.__set__: "it assigns to a tensor's .data",
}


class FallbackWarning(UserWarning):
    """Some or all of a compiled function runs in PyTorch."""


def fallback_messages(graph: Graph) -> list[str]:
    ops = dict.fromkeys(str(op.attrs["function"]) for op in graph.walk() if op.name == "pytorch")
    return [f"primir lacks {op}, so that op runs in PyTorch" for op in ops]


class Refusals(TorchFunctionMode):
    """Stops a capture at what a graph cannot express, and that ATen ops would not show."""

    def __init__(self) -> None:
        super().__init__()
        self.differentiated_by: set[int] = set()
        """The tensors that `torch.autograd.grad` has taken as its inputs, by `id`."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _REASONS:
            raise UnsupportedError(_REASONS[function])
        if function is _Tensor.tolist and is_real(args[0]):
            raise UnsupportedError("it reads a tensor as a list")
        if function is torch.autograd.grad:
            self.differentiated_by.update(map(id, tensors_in(args[1])))
        return function(*args, **(kwargs or {}))
