"""Watches the Python state that a function reaches: modules, their settings, and which tensors they hold."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import torch

from primir.frontend.captures import REFLECTION, Captures, Walk, cell_contents, names_in
from primir.torch.tensors import is_real

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks")


class State(Captures):
    """Tensors are watched by identity alone: they are inputs of the graph, so new contents need nothing."""

    def __init__(self, *roots: Any) -> None:
        self.fakes: list[torch.Tensor] = []
        """The fake tensors that a capture has left there."""
        self.copies: list[tuple[Any, Any]] = []
        """Each list, dict and table of attributes, with a copy of it."""
        super().__init__(*roots)

    def walk(self) -> Walk:
        return _Walk(self)

    def restore(self) -> None:
        """Undoes what a capture that has failed did to that state."""
        for container, items in self.copies:
            if isinstance(container, list):
                container[:] = items
            else:
                container.update(items)
                for key in container.keys() - items.keys():
                    del container[key]


class _Walk(Walk):
    captures: State

    def children(self, thing: Any) -> list[Any]:
        if isinstance(thing, type) and issubclass(thing, torch.nn.Module):
            if thing is not torch.nn.Module:
                self.unread.append((vars(thing), set(vars(thing))))
            return list(thing.__bases__)
        if isinstance(thing, list | dict):
            self.captures.copies.append((thing, list(thing) if isinstance(thing, list) else dict(thing)))
        return super().children(thing)

    def instance(self, thing: Any) -> list[Any]:
        if isinstance(thing, torch.Tensor):
            self.captures.fakes += [] if is_real(thing) else [thing]
            return []
        if type(table := getattr(thing, "__dict__", None)) is dict:
            self.captures.copies.append((table, dict(table)))
        if not isinstance(thing, torch.nn.Module):
            return super().instance(thing)
        table = vars(thing)
        self.names.add("forward")
        self.unread.append((table, set(table).difference(_TABLES)))
        # Most are empty, and a length is quicker to check than contents.
        for name in _TABLES:
            self.captures.watch(table[name].__len__)
        return [type(thing), *(table[name] for name in _TABLES if table[name])]

    def function(self, function: FunctionType) -> list[Any]:
        if "-packages" not in (code := function.__code__).co_filename:
            return super().function(function)
        # An installed library's globals are its own business, but its code says which attributes count.
        texts = (constant for constant in code.co_consts if isinstance(constant, str))
        self.names |= {*names_in(code), *texts} - REFLECTION
        return list(map(cell_contents, function.__closure__ or ()))
