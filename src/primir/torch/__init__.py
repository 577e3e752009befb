"""primir for PyTorch: a back end for `torch.compile`, a `compile` of its own, and an importer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from primir.errors import ArgumentTypeError
from primir.frontend.program import Program
from primir.torch.compiled import Compiled, every_axis, no_axes
from primir.torch.dynamo import compile_graph
from primir.torch.refusals import FallbackWarning

__all__ = ["CompiledModule", "FallbackWarning", "backend", "compile", "load"]


def backend(
    module: torch.fx.GraphModule, example_inputs: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """What `torch.compile(..., backend="primir")` calls. Its `mode` and `options` have no effect."""
    return compile_graph(module, "cpu")


class CompiledModule(torch.nn.Module):
    """Shares the parameters, buffers and submodules of `original`, under the same names."""

    def __init__(self, original: torch.nn.Module, compiled: Compiled) -> None:
        super().__init__()
        shared = ["_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"]
        shared += [name for name in vars(self) if "state_dict" in name]
        vars(self).update(
            {name: vars(original)[name] for name in shared}, original=original, compiled=compiled
        )
        del vars(self)["training"]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(*args, **kwargs)

    def train(self, mode: bool = True) -> CompiledModule:
        self.original.train(mode)
        return self

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> CompiledModule:
        self.original.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.original._load_from_state_dict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.compiled if name == "compilations" else self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original, name, value)

    def __reduce__(self) -> Any:
        dynamic = self.compiled.axes is every_axis
        return partial(compile, dynamic=dynamic, backend=self.compiled.backend), (self.original,)

    def __primir_captures__(self) -> tuple[Any, ...]:
        return (self.original,)


def compile(function: Callable[..., Any] | None = None, *, dynamic: bool = True, backend: str = "cpu") -> Any:
    """Compiles a function or a module that may call `torch.autograd.grad`. It also works as a decorator.

    Its results take part in autograd, to any order. One compilation serves every size of the tensors that
    are passed; without `dynamic`, each shape gets code of its own.
    """
    if function is None:
        return partial(compile, dynamic=dynamic, backend=backend)
    if not callable(function):
        raise ArgumentTypeError(f"compile takes a function or a module, not {type(function).__name__}")
    compiled = Compiled(function, every_axis if dynamic else no_axes, watches=True, backend=backend)
    return CompiledModule(function, compiled) if isinstance(function, torch.nn.Module) else compiled


def load(exported: Any) -> Program:
    """The `Program` of a `torch.export.ExportedProgram`. Its parameters and buffers become weights."""
    from primir.torch.exported import import_program

    if not isinstance(exported, torch.export.ExportedProgram):
        raise ArgumentTypeError(f"load takes what torch.export.export gives, not {type(exported).__name__}")
    return Program(import_program(exported))
