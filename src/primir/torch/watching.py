"""Watches the Python state that a function reaches: modules, their settings, and which tensors they hold."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import torch

from primir.frontend.captures import Captures, Walk, names_in
from primir.torch.tensors import is_real

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks")


class State(Captures):
    """Tensors are watched by identity alone: they are inputs of the graph, so new contents need nothing."""

    def __init__(self, *roots: Any) -> None:
        self.fakes: list[torch.Tensor] = []
        """The fake tensors that a capture has left there."""
        super().__init__(*roots)

    def walk(self) -> Walk:
        return _Walk(self)

    def restore(self) -> None:
        """Puts back what modules, lists and dicts held."""
        for container, items in self._containers:
            if isinstance(container, list):
                container[:] = items
            elif isinstance(container, dict):
                container.clear()
                container.update(zip(items, items[len(items) // 2 :]))


class _Walk(Walk):
    captures: State

    def instance(self, thing: Any) -> list[Any]:
        if isinstance(thing, torch.Tensor):
            self.captures.fakes += [] if is_real(thing) else [thing]
            return []
        if not isinstance(thing, torch.nn.Module):
            return super().instance(thing)
        self.names.add("forward")
        table = vars(thing)
        self.captures.watch_container(table)
        for name in _TABLES:
            self.captures.watch(table[name].__len__)
        own = [value for name, value in table.items() if name not in _BOOKKEEPING]
        return [type(thing), *own, *(table[name] for name in _TABLES if table[name])]

    def function(self, function: FunctionType) -> list[Any]:
        # An installed library's globals are its own business, but its code says which attributes count.
        if "-packages" in function.__code__.co_filename and not function.__module__.startswith("torch"):
            self.names.update(names_in(function.__code__))
            return [getattr(function, "__wrapped__", None)]
        return super().function(function)
