"""A function that is captured once per kind of call, and runs as compiled code from then on."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_flatten

from primir.errors import UnsupportedError
from primir.ir import active_builder
from primir.ir.attrs import exact_key
from primir.runtime import runner_for
from primir.torch.refusals import FallbackWarning, fallback_messages
from primir.torch.tensors import dense_order, is_plain
from primir.torch.trace import Argument, Trace, describe
from primir.torch.watching import State

Axes = Callable[[int, torch.Tensor], Collection[int]]
"""Which axes of the tensor at a position among the arguments' leaves have symbolic sizes."""

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_BY_VALUE = (type(None), bool, str, torch.dtype, torch.device, torch.memory_format)
_MAX_CAPTURES = 32
# A capture that has failed may work once PyTorch has run the function, and has set up a lazy module.
_MAX_FAILURES = 3
_BRANCHES = 'Python code needs the value of a tensor; torch.compile(backend="primir") compiles around that'
_SIDE_EFFECTS = "it changes Python objects that it reaches, or draws from Python's or NumPy's generators"
_REASONS: dict[type, str] = {
    GuardOnDataDependentSymNode: _BRANCHES,
    DataDependentOutputException: _BRANCHES,
    DynamicOutputShapeException: "{} is not supported",
    UnsupportedOperatorException: "{} is not supported",
}
_MAX_RECENT = 1024


class _Failure(str):
    """Why a capture has just failed."""


@dataclass
class _Entry:
    """A trace, and the calls that it serves."""

    trace: Trace
    state: State | None
    others: list[Any]
    """The arguments that are not tensors. They are held so that their `id`s stay theirs."""
    tensors: list[int]
    """Which leaves the trace takes, as tensors."""
    numbers: list[int]
    """The Python numbers among those."""
    fixed: dict[int, Any]
    """The value of each other Python number."""
    is_spent: bool = False
    """Whether the capture has changed what the function reaches, so that it serves that one call alone."""

    def is_current(self, leaves: Sequence[Any]) -> bool:
        if self.is_spent:
            return False
        for position, value in self.fixed.items():
            if exact_key(leaves[position]) != value:
                return False
        return (self.state is None or self.state.unchanged()) and self.trace.is_current()

    def arguments(self, leaves: Sequence[Any]) -> list[torch.Tensor]:
        if self.numbers:
            return [_as_tensor(leaves[i]) if i in self.numbers else leaves[i] for i in self.tensors]
        return [leaves[position] for position in self.tensors]

    def serves(self, leaves: Sequence[Any]) -> bool:
        if not self.is_current(leaves) or any(leaves[i] < 1 for i in self.numbers if type(leaves[i]) is int):
            return False
        return self.trace.fits(self.arguments(leaves))


class Compiled:
    """With `watches`, a change to what the function reaches besides its arguments captures it again."""

    def __init__(self, function: Callable[..., Any], axes: Axes, watches: bool, backend: str) -> None:
        runner_for(backend)
        functools.update_wrapper(self, function, updated=())
        self.function, self.axes, self.watches, self.backend = function, axes, watches, backend
        self.name = getattr(function, "__name__", type(function).__name__)
        self._families: dict[Hashable, list[_Entry]] = {}
        self._recent: dict[Hashable, _Entry] = {}
        self._warned: set[str] = set()
        self._failures, self._failure = 0, _Failure()

    @property
    def traces(self) -> list[Trace]:
        return [entry.trace for entries in self._families.values() for entry in entries]

    @property
    def compilations(self) -> int:
        """How many times the function has been captured. Each capture compiles its derivatives on demand."""
        return len(set(self.traces))

    def __primir_captures__(self) -> tuple[Any, ...]:
        return (self.function,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or active_builder() is not None:
            return self.function(*args, **kwargs)
        flat = not kwargs and all([type(x) in _TENSORS for x in args])
        leaves, tree = (args, None) if flat else tree_flatten((args, kwargs))
        found = _unfit(leaves) or self._entry_for(leaves, tree)
        if isinstance(found, _Entry):
            tensors = found.arguments(leaves) + found.trace.captured
            for position in found.trace.now_require_grad:
                tensors[position].requires_grad_()
            if (found := (trace := found.trace).obstacle(tensors)) is None:  # type: ignore[assignment]
                return trace(tensors)
        # A fault of the user's stops a capture too. It is raised here, in PyTorch's words.
        results = self.function(*args, **kwargs)
        self._failures += isinstance(found, _Failure)
        self._warn(f"{self.name} runs in PyTorch: {found}")
        return results

    def _entry_for(self, leaves: Sequence[Any], tree: Any) -> _Entry | str:
        """Or else why there is none."""
        key = _key(leaves, tree, describe)
        entry = self._recent.get(key)
        if entry is not None and not entry.numbers and entry.is_current(leaves):
            return entry
        with _capturing:
            family = self._families.get(_key(leaves, tree, _kind), [])
            found = next((e for e in family if e.serves(leaves)), None) or self._capture(leaves, tree, family)
            if isinstance(found, _Entry):
                if len(self._recent) == _MAX_RECENT:
                    self._recent.clear()
                self._recent[key] = found
            return found

    def _capture(self, leaves: Sequence[Any], tree: Any, earlier: list[_Entry]) -> _Entry | str:
        if self._failures >= _MAX_FAILURES:
            return str(self._failure)
        if self.compilations >= _MAX_CAPTURES:
            return f"it has been captured {_MAX_CAPTURES} times; pass what keeps changing as tensors"
        others = [x for x in leaves if not isinstance(x, torch.Tensor)]
        numbers = {i: exact_key(x) for i, x in enumerate(leaves) if type(x) in (int, float)}
        changed = [
            i
            for i, value in numbers.items()
            if any(i in entry.numbers or entry.fixed.get(i, value) != value for entry in earlier)
            and (type(leaves[i]) is float or leaves[i] > 0)
        ]
        before = self._state(others)
        for symbolic, axes in _attempts([] if before and before.tests_numbers else changed, self.axes):
            try:
                entry = self._entry(leaves, tree, others, symbolic, axes, numbers)
            # Whatever stops a capture, PyTorch can run the function.
            except Exception as error:
                message = str(error).strip().partition("\n")[0]
                self._failure = _Failure(_REASONS.get(type(error), "{}").format(message))
                if before:
                    before.restore()
            else:
                if before and before.has_changed():
                    entry.is_spent, self._failure = True, _Failure(_SIDE_EFFECTS)
                    self._failures += 1
                self._register(entry, leaves, tree)
                return entry
        return self._failure

    def _register(self, entry: _Entry, leaves: Sequence[Any], tree: Any) -> None:
        self._families.setdefault(_key(leaves, tree, _kind), []).insert(0, entry)
        if entry.trace.now_require_grad:
            # The same tensors may come again, as the function leaves them.
            for position in entry.trace.now_require_grad:
                entry.arguments(leaves)[position].requires_grad_()
            self._families.setdefault(_key(leaves, tree, _kind), []).append(entry)
        for message in fallback_messages(entry.trace.function.graph):
            self._warn(message)

    def _entry(
        self,
        leaves: Sequence[Any],
        tree: Any,
        others: list[Any],
        symbolic: list[int],
        axes: Axes,
        numbers: dict[int, Any],
    ) -> _Entry:
        first = {id(x): position for position, x in reversed(list(enumerate(leaves)))}
        positions = [
            i for i, x in enumerate(leaves) if i in symbolic or (torch.is_tensor(x) and first[id(x)] == i)
        ]
        arguments = [
            Argument(f"x{i}", _as_tensor(leaves[i]), [0])
            if i in symbolic
            else Argument(f"x{i}", leaves[i], axes(i, leaves[i]))
            for i in positions
        ]

        def on_fakes(fakes: list[torch.Tensor]) -> Any:
            given = {i: _as_number(fake) if i in symbolic else fake for i, fake in zip(positions, fakes)}
            values = [
                given[first[id(x)]] if torch.is_tensor(x) else given.get(i, x) for i, x in enumerate(leaves)
            ]
            args, kwargs = (values, {}) if tree is None else tree.unflatten(values)
            return self.function(*args, **kwargs)

        trace = Trace(on_fakes, arguments, self.backend)
        if (state := self._state(others)) and state.fakes:
            raise UnsupportedError("it stores a tensor that it computes in a module or another object")
        fixed = {i: value for i, value in numbers.items() if i not in symbolic}
        return _Entry(trace, state, others, positions, symbolic, fixed)

    def _state(self, others: list[Any]) -> State | None:
        return State(self.function, *others) if self.watches else None

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, FallbackWarning, stacklevel=3)


# PyTorch's settings for symbolic sizes are global.
_capturing = threading.RLock()


def _attempts(changed: list[int], axes: Axes) -> Iterator[tuple[list[int], Axes]]:
    """Which numbers and which sizes to leave symbolic, from the most to the fewest."""
    if changed:
        yield changed, axes
    yield [], axes
    yield [], no_axes


def every_axis(position: int, tensor: torch.Tensor) -> Collection[int]:
    return () if isinstance(tensor, torch.nn.Parameter) else range(tensor.ndim)


def no_axes(position: int, tensor: torch.Tensor) -> Collection[int]:
    return ()


def _as_tensor(number: int | float) -> torch.Tensor:
    """An integer travels as the size of an empty tensor, so that it can be the size of others."""
    return torch.empty(number, 0) if type(number) is int else torch.tensor(number, dtype=torch.float64)


def _as_number(fake: torch.Tensor) -> Any:
    return fake.shape[0] if fake.ndim else fake.item()


def _unfit(leaves: Sequence[Any]) -> str | None:
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it is called under torch.func or forward-mode differentiation; compile the caller instead"
    for x in leaves:
        if isinstance(x, torch.Tensor) and not (type(x) in _TENSORS and is_plain(x)):
            return "an argument is sparse, of a subclass, or not in main memory"
    return None


def _kind(tensor: torch.Tensor) -> Hashable:
    """What `describe` says, without the sizes."""
    order = dense_order(tensor.shape, tensor.stride())
    return tensor.dtype, tensor.ndim, order, tensor.requires_grad, tensor.is_leaf


def _key(leaves: Sequence[Any], tree: Any, of_tensor: Callable[[torch.Tensor], Hashable]) -> Hashable:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    parts: list[Any] = [tree, torch.is_grad_enabled(), autocast, torch.get_default_dtype()]
    first: dict[int, int] = {}
    for position, x in enumerate(leaves):
        if type(x) in _TENSORS:
            parts.append(
                of_tensor(x) if (earlier := first.setdefault(id(x), position)) == position else earlier
            )
        else:
            parts.append(type(x) if type(x) in (int, float) else (x if isinstance(x, _BY_VALUE) else id(x),))
    return tuple(parts)
