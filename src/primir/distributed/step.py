"""A function whose calls are spread over the ranks: checks that they agree, cuts the batch, runs the plan."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from primir.distributed import world
from primir.distributed.plan import Scheme, Slots
from primir.distributed.split import start_of, total_of
from primir.distributed.staged import StageArray, fetch, local_array, stand_in
from primir.distributed.tracer import Planned, Tracer
from primir.errors import ArgumentError, ArgumentTypeError, ShapeError, TraceError
from primir.frontend.jit import Jitted, static_key
from primir.frontend.nests import Tree, flatten
from primir.frontend.program import Program
from primir.ir import Graph, active_builder, user_line
from primir.ops.tensor import is_weak
from primir.shape import evaluate

_MAX_REMEMBERED = 256
_SAME_BATCH = "pass every rank the whole batch, or use data_parallel(sharded=True)"

Finisher = tuple[int, Callable[[Any], Any]]


def even_cuts(length: int, count: int) -> list[slice]:
    """`count` consecutive pieces, whose lengths differ by one at most."""
    return [slice(*ends) for ends in pairwise(-(-length * i // count) for i in range(count + 1))]


def positive(name: str, number: Any) -> int:
    if not isinstance(number, int | np.integer) or number < 1:
        raise ArgumentError(f"{name} must be a positive integer, not {number!r}")
    return int(number)


class _Ready(NamedTuple):
    """All that a call with given sizes needs besides its arrays."""

    planned: Planned
    blank: Slots
    cuts: dict[int, list[slice]]
    finishers: list[Finisher]
    """For the outputs that cannot be returned as they are."""


class _Form(NamedTuple):
    """The calls whose arguments differ in nothing but their values and the batch's lengths."""

    batch: list[int]
    staged: list[int]
    fingerprint: int
    ready: dict[bytes, _Ready]
    """By what the ranks exchange on each call: each one's fingerprint, and its batch's lengths."""


class Step(ABC):
    """Called as its function is, on every rank at once."""

    sharded = False
    """Whether each rank passes only its own rows."""

    def __init__(self, function: Callable[..., Any], batch: Any, micro_batches: int) -> None:
        if not callable(function) or isinstance(function, Step):
            raise ArgumentTypeError(f"expected a function that is not distributed yet, not {function!r}")
        jitted = function if isinstance(function, Jitted) else Jitted(function, {}, (), "cpu")
        self.__name__, self.__doc__ = jitted.__name__, jitted.__doc__
        self.micro_batches = positive("micro_batches", micro_batches)
        self._tracer = Tracer(jitted, batch, self.spread)
        self._forms: dict[Hashable, _Form] = {}
        self._compared = False

    @abstractmethod
    def spread(self, piece: Graph, symbols: frozenset[str]) -> Scheme:
        """Who runs what of the program of one piece, in which `symbols` are the batch's lengths."""

    @abstractmethod
    def own_rows(self, lengths: Sequence[int]) -> slice:
        """This rank's part of the whole batch, given the length that each rank passed."""

    @property
    def compilations(self) -> int:
        """How often the function has been split and compiled."""
        return self._tracer.splits

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        ready, form, leaves, arrays = self._prepare(args, kwargs)
        plan = ready.planned.plan
        for position in form.staged:
            arrays[position] = fetch(leaves[position], plan.ranks_reading(position))
        outputs = plan.run(ready.blank, arrays, ready.cuts)
        for position, finish in ready.finishers:
            outputs[position] = finish(outputs[position])
        return ready.planned.results.unflatten(outputs)

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The program of one piece of the batch, with collectives where pieces meet. Every rank calls it."""
        return Program(self._scheme(args, kwargs).graph, self._tracer.backend)

    def _scheme(self, args: Any, kwargs: Any) -> Scheme:
        return self._prepare(args, kwargs)[0].planned.plan.scheme

    def _prepare(self, args: Any, kwargs: Any) -> tuple[_Ready, _Form, list[Any], list[np.ndarray]]:
        if active_builder() is not None:
            raise TraceError(f"{user_line()}: a distributed step cannot be traced; transform its function")
        tracer = self._tracer
        try:
            bound = tracer.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{self.__name__}: {error}") from None
        statics = {name: bound.arguments[name] for name in bound.arguments if name in tracer.static_argnames}
        names = tuple(name for name in bound.arguments if name not in statics)
        leaves, tree = flatten([bound.arguments[name] for name in names])
        arrays = [x if type(x) is np.ndarray else local_array(x) for x in leaves]
        form = self._form((names, tree, static_key(statics)), leaves, arrays)
        header = [form.fingerprint, *(len(arrays[position]) for position in form.batch)]
        headers = world.exchange(np.array(header, np.int64))
        ready = form.ready.get(headers.tobytes())
        if ready is None or not ready.planned.captures.unchanged():
            lengths = dict(zip(form.batch, self._lengths(headers)))
            totals = {p: sum(counts) if self.sharded else counts[0] for p, counts in lengths.items()}
            last = next(reversed(form.ready.values()), None)
            if last is None or (planned := last.planned.resized(totals)) is None:
                whole = [leaf if is_weak(leaf) else x for leaf, x in zip(leaves, arrays)]
                for position, total in totals.items():
                    whole[position] = stand_in((total, *arrays[position].shape[1:]), arrays[position].dtype)
                bound.arguments.update(zip(names, tree.unflatten(whole)))
                planned = tracer.planned(bound.args, bound.kwargs)
            ready = _remember(form.ready, headers.tobytes(), self._new_ready(planned, lengths))
        if not self._compared:
            self._compare(ready.planned.plan.scheme.graph, form, arrays)
        return ready, form, leaves, arrays

    def _form(self, nesting: tuple[Any, Tree, Any], leaves: list[Any], arrays: list[np.ndarray]) -> _Form:
        batch = self._tracer.positions(*nesting[:2])
        if not batch or not all(arrays[position].ndim for position in batch):
            raise ShapeError(f"the batch, {self._tracer.batch}, must hold arrays of at least one axis")
        types = [(x.dtype, x.shape) for x in arrays]
        for position in batch:
            types[position] = arrays[position].dtype, arrays[position].shape[1:]
        key: Any = nesting, tuple(types), tuple(map(type, leaves))
        if (form := self._forms.get(key)) is None:
            staged = [position for position, leaf in enumerate(leaves) if isinstance(leaf, StageArray)]
            fingerprint = world.fingerprint(f"{self.__name__} {types} {staged}")
            form = _remember(self._forms, key, _Form(batch, staged, fingerprint, {}))
        return form

    def _lengths(self, headers: np.ndarray) -> list[list[int]]:
        """For each of the batch's arrays, its length on each rank."""
        expected, *first = headers[0].tolist()
        for rank, (fingerprint, *lengths) in enumerate(headers.tolist()):
            if fingerprint != expected:
                raise world.RankError(
                    f"ranks 0 and {rank} are not both calling {self.__name__} with the same shapes and dtypes"
                )
            if not self.sharded and lengths != first:
                raise world.RankError(
                    f"the batch's lengths are {first} on rank 0 and {lengths} on rank {rank}; {_SAME_BATCH}"
                )
        return headers.T[1:].tolist()

    def _compare(self, graph: Graph, form: _Form, arrays: list[np.ndarray]) -> None:
        """Ranks that started from different weights would go on without a word."""
        skipped = form.staged + (form.batch if self.sharded else [])
        named = [(p, graph.inputs[p].name, x) for p, x in enumerate(arrays) if p not in skipped]
        named += [(-1, f"the captured array {name!r}", x) for name, x in graph.weights.items()]
        world.agree(f"{self.__name__}, traced with {len(named)} arrays")
        checksums = world.exchange(np.array([zlib.crc32(x.tobytes()) for *_, x in named], np.int64))
        for rank, column in np.argwhere(checksums != checksums[0]):
            position, name, _ = named[column]
            remedy = _SAME_BATCH if position in form.batch else "seed all ranks alike, or use broadcast"
            raise world.RankError(f"{name} differs between ranks 0 and {rank}; {remedy}")
        self._compared = True

    def _new_ready(self, planned: Planned, lengths: Mapping[int, list[int]]) -> _Ready:
        plan, cuts = planned.plan, {}
        pieces = [dict(planned.sizes) for _ in range(self.micro_batches)]
        seen: dict[str, tuple[str, list[int]]] = {}
        for position, counts in lengths.items():
            value, own = plan.scheme.graph.inputs[position], self.own_rows(counts)
            name = str(value.shape[0])
            other, expected = seen.setdefault(name, (value.name, counts))
            if counts != expected:
                raise ShapeError(f"the ranks have {expected} rows of {other}, but {counts} of {value.name}")
            parts = even_cuts(own.stop - own.start, self.micro_batches)
            for sizes, part in zip(pieces, parts):
                sizes[name], sizes[str(total_of(name))] = part.stop - part.start, planned.sizes[name]
                sizes[str(start_of(name))] = own.start + part.start
            shift = 0 if self.sharded else own.start
            cuts[position] = [slice(part.start + shift, part.stop + shift) for part in parts]
        return _Ready(planned, plan.blank(pieces), cuts, _finishers(plan.scheme, pieces[0]))


def _remember(memory: dict[Any, Any], key: Hashable, item: Any) -> Any:
    if len(memory) >= _MAX_REMEMBERED:
        memory.clear()
    memory.pop(key, None)
    memory[key] = item
    return item


def _finishers(scheme: Scheme, sizes: Mapping[str, int]) -> list[Finisher]:
    finishers: list[Finisher] = []
    seen = set(scheme.graph.inputs)
    for position, (value, is_shared) in enumerate(zip(scheme.graph.outputs, scheme.shared)):
        if not is_shared:
            absent = stand_in([evaluate(size, sizes) for size in value.shape], value.dtype)
            finishers.append((position, partial(_staged, absent, scheme.owners[value])))
        elif value in seen:
            finishers.append((position, np.array))  # Results are the caller's, and share no memory.
        seen.add(value)
    return finishers


def _staged(absent: np.ndarray, rank: int, array: np.ndarray | None) -> StageArray:
    return StageArray(absent if array is None else array, rank)
