"""Watches the Python state that a function reaches: modules, their settings, and which tensors they hold."""

from __future__ import annotations

import gc
import pickle
import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from primir.frontend.captures import REFLECTION, Captures, Walk, cell_contents, names_in
from primir.torch.symbols import SYMBOLIC
from primir.torch.tensors import is_real

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TABLES = ("_parameters", "_buffers", "_modules", *_HOOKS)
_GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}") for name in _HOOKS]
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_MEMOIZED = type(cache(print))


class State(Captures):
    """Tensors are watched by identity alone: they are inputs of the graph, so new contents need nothing."""

    def __init__(self, *roots: Any) -> None:
        self.fakes: list[Any] = []
        """The fake tensors and symbolic numbers that a capture has left there."""
        self.undo: list[Callable[[], Any]] = []
        self.generators: list[Any] = []
        self.tests_numbers = False
        """Whether the code may ask if something is an `int` or a `float`, which a symbolic number is not."""
        super().__init__(*roots, *_GLOBAL_HOOKS)
        self._drawn = self._draws()

    def walk(self) -> Walk:
        return _Walk(self)

    def restore(self) -> None:
        """Undoes what a capture that has failed did to that state."""
        for step in self.undo:
            step()

    def has_changed(self) -> bool:
        """Unlike `unchanged`, it counts numbers drawn from Python's and NumPy's generators."""
        return not self.unchanged() or self._draws() != self._drawn

    def _draws(self) -> bytes:
        return pickle.dumps([random.getstate(), np.random.get_state(legacy=False), self.generators])


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, dict):
        # A `Counter`'s `update` would add.
        for key, value in items.items():
            container[key] = value
        for key in container.keys() - items.keys():
            del container[key]
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)


def _fakes_cached_by(function: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(gc.get_referents(function)) if torch.is_tensor(x) and not is_real(x)]


class _Walk(Walk):
    captures: State

    def entry(self, table: Any, name: str) -> Any:
        if type(table) is dict and name in table:
            self.captures.undo.append(partial(table.__setitem__, name, table[name]))
        return super().entry(table, name)

    def children(self, thing: Any) -> list[Any]:
        if isinstance(thing, type) and issubclass(thing, torch.nn.Module):
            if thing is not torch.nn.Module:
                self.unread.append((vars(thing), set(vars(thing))))
            return list(thing.__bases__)
        if isinstance(thing, list | dict | set | deque):
            items = dict(thing) if isinstance(thing, dict) else list(thing)
            self.captures.undo.append(partial(_refill, thing, items))
        return super().children(thing)

    def instance(self, thing: Any) -> list[Any]:
        state = self.captures
        if isinstance(thing, SYMBOLIC) or (isinstance(thing, torch.Tensor) and not is_real(thing)):
            state.fakes.append(thing)
            return []
        if isinstance(thing, _GENERATORS) and not isinstance(thing, random.SystemRandom):
            state.generators.append(thing)
            return []
        if isinstance(thing, _MEMOIZED):
            state.fakes += _fakes_cached_by(thing)
            state.undo.append(lambda: thing.cache_clear() if _fakes_cached_by(thing) else None)
            return [thing.__wrapped__]
        if type(table := getattr(thing, "__dict__", None)) is dict:
            state.undo.append(partial(_refill, table, dict(table)))
        if isinstance(thing, torch.distributions.Distribution | torch.distributions.Transform):
            # They compute some of their attributes on first use.
            return [self.entry(vars(thing), name) for name in vars(thing)]
        if isinstance(thing, torch.Tensor | torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
            self.unread.append((vars(thing), set(vars(thing))))
            return []
        if not isinstance(thing, torch.nn.Module):
            return super().instance(thing)
        table = vars(thing)
        self.names |= {"forward", "training"}
        self.unread.append((table, set(table).difference(_TABLES)))
        # A new attribute may hide the class's, or answer a `hasattr`.
        state.watch(table.__len__)
        # Most are empty, and a length is quicker to check than contents.
        for name in _TABLES:
            state.watch(table[name].__len__)
        return [type(thing), *(table[name] for name in _TABLES if table[name])]

    def function(self, function: FunctionType) -> list[Any]:
        if "-packages" not in (code := function.__code__).co_filename:
            state, names = self.captures, set(names_in(code))
            state.tests_numbers |= "isinstance" in names and not names.isdisjoint(("int", "float", "Number"))
            for cell in function.__closure__ or ():
                with suppress(ValueError):
                    state.undo.append(partial(setattr, cell, "cell_contents", cell.cell_contents))
            return super().function(function)
        # An installed library's globals are its own business, but its code says which attributes count.
        texts = (constant for constant in code.co_consts if isinstance(constant, str))
        self.names |= {*names_in(code), *texts} - REFLECTION
        return list(map(cell_contents, function.__closure__ or ()))
