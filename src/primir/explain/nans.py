"""`find_nan`: follows NaNs and infinities through a run on the reference back end.

Each array that holds one carries its cause. Only a cause that reaches an output counts, so what a softmax or
a `where` absorbs is never blamed. Nor is an infinity that is written in the program or passed to it.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from primir.backends.reference import Arrays, run_reference
from primir.display import plain
from primir.explain.call import Call, line_of, shortened
from primir.ir import Graph, Op, Origin, Value, is_float
from primir.ir.attrs import leaves
from primir.kernels.reopen import reopened
from primir.transforms.decompose import expand, is_composite

# Takes the place of non-finite elements when an op is tried without them. It lies in most domains.
_HARMLESS = 0.5


@dataclass(frozen=True)
class NanReport:
    """What `find_nan` found. It is false if no output holds a NaN, or an infinity that an op made."""

    op: Op | None = None
    """The op that made it. None if it came in with an input or a weight, which `source` then names."""
    source: str = ""
    value: float = 0.0
    index: tuple[int, ...] = ()
    """The first such element of the op's result."""
    operands: tuple[str, ...] = ()
    """Each operand's name, with its element at that index or else its range."""
    run: int = 0
    """How often the op had run before, in a loop."""
    origin: Origin = Origin()  # noqa: RUF009
    """The user's line, then each composite and gradient down to the primitive that is at fault."""
    turned_nan: Op | None = None
    """The op that went on to make a NaN of the infinity."""
    output: str = ""
    absorbed: NanReport | None = None
    """If this report is false: the first one that was made all the same, and that later ops absorbed."""

    @property
    def line(self) -> str:
        return line_of(self.op) if self.op else ""

    def __bool__(self) -> bool:
        return not math.isfinite(self.value)

    def _headline(self) -> str:
        if not self.op:
            return f"{self.source} holds {self.value} at {list(self.index)}"
        run = f", on its run {self.run + 1} in a loop" if self.run else ""
        return f"{self.op.name} made {self.value} at {shortened(self.line)} ({self.op.op_role}{run})"

    def __repr__(self) -> str:
        if not self:
            aside = f"; {self.absorbed._headline()}, which reaches none" if self.absorbed is not None else ""
            return plain(f"no output holds a NaN, or an infinity that an op made{aside}")
        lines = [self._headline()]
        if self.op:
            lines += [
                f"  origin    {shortened(str(self.origin))}",
                *([f"  element   {list(self.index)}"] if self.index else []),
                *([f"  operands  {'; '.join(self.operands)}"] if self.operands else []),
            ]
        if op := self.turned_nan:
            lines.append(f"  then      {op.name} made it nan at {shortened(line_of(op))}")
        return "\n".join(map(plain, [*lines, f"  reaches   {self.output}"]))


@dataclass(frozen=True)
class _Cause:
    time: int
    found: NanReport
    operands: Arrays
    sizes: Mapping[str, int]


def _bad(array: np.ndarray) -> np.ndarray:
    return ~np.isfinite(array) if is_float(array.dtype) else np.zeros((), bool)


def _has_nan(arrays: Iterable[np.ndarray]) -> bool:
    return any(is_float(array.dtype) and np.isnan(array).any() for array in arrays)


def _earliest(causes: Iterable[_Cause | None]) -> _Cause | None:
    return min(filter(None, causes), key=lambda cause: cause.time, default=None)


def _owner(array: np.ndarray) -> np.ndarray:
    """A view shares its cause with the array that it is a view of, as the slices of a scan do."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _first(array: np.ndarray, where: np.ndarray) -> tuple[tuple[int, ...], float]:
    index = tuple(map(int, np.unravel_index(where.argmax(), where.shape)))
    return index, float(array[index])


class _Tracker:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = dict(sizes)
        self.clock = itertools.count()
        self.runs: Counter[Op] = Counter()
        self.of_array: dict[int, _Cause] = {}
        self.of_value: dict[Value, _Cause] = {}
        """The earliest cause that each value has had, over all the steps of a loop."""

    def follow(self, graph: Graph, arrays: Arrays) -> _Cause | None:
        for value, array in zip(graph.inputs, arrays):
            self._admit(value, array, f"input {value.name!r}")
        run_reference(graph, arrays, self.sizes, self._observe)
        names = graph.output_names or [""] * len(graph.outputs)
        return _earliest(
            replace(cause, found=replace(cause.found, output=f"output {name!r}"))
            for value, name in zip(graph.outputs, names)
            if (cause := self.of_value.get(value))
        )

    def _admit(self, value: Value, array: np.ndarray, source: str) -> None:
        if _has_nan([array]):
            found = NanReport(None, source, math.nan, _first(array, np.isnan(array))[0])
            self._mark(value, array, _Cause(next(self.clock), found, [], {}))

    def _mark(self, value: Value, array: np.ndarray, cause: _Cause | None) -> None:
        if cause:
            owner = _owner(array)
            self.of_array[id(owner)] = cause
            weakref.finalize(owner, self.of_array.pop, id(owner), None)
            self.of_value.setdefault(value, cause)

    def _cause_of(self, array: np.ndarray) -> _Cause | None:
        return self.of_array.get(id(_owner(array)))

    def _observe(self, op: Op, operands: Arrays, results: Arrays) -> None:
        if op.name == "bind_size":
            self.sizes[str(op.attrs["binds"])] = int(operands[0])
        for position, (value, result) in enumerate(zip(op.results, results)):
            if op.name == "weight":
                self._admit(value, result, f"weight {op.attrs['name']!r}")
            elif _bad(result).any():
                explain = self._through_regions if op.regions else self._explain
                self._mark(value, result, self._cause_of(result) or explain(op, operands, position, result))
        self.runs[op] += 1

    def _through_regions(self, op: Op, operands: Arrays, position: int, result: np.ndarray) -> _Cause | None:
        """A scan's stacked results are new arrays, so their cause is that of the body's output."""
        if op.name != "scan" or position < op.attrs["carried"]:
            return None
        (body,) = op.regions
        if (output := body.outputs[position]) not in body.inputs:
            return self.of_value.get(output)
        position = body.inputs.index(output)
        carried = self.of_value.get(body.outputs[position]) if position < op.attrs["carried"] else None
        return self._cause_of(operands[position]) or carried

    def _explain(self, op: Op, operands: Arrays, position: int, result: np.ndarray) -> _Cause | None:
        """Tries the op without its operands' non-finite elements, and then with those of one at a time."""
        suspects = [i for i, operand in enumerate(operands) if _bad(operand).any()]

        def bad_with(kept: int | None) -> np.ndarray:
            cleaned = [
                np.where(_bad(x), x.dtype.type(_HARMLESS), x) if i in suspects and i != kept else x
                for i, x in enumerate(operands)
            ]
            alone = Graph(list(op.operands), [op], [op.results[position]])
            return _bad(run_reference(alone, cleaned, self.sizes)[0]) & bad

        # An op that is not pure cannot be tried again.
        bad, repeatable = _bad(result), not op.has("ordered") and "fresh" not in op.attrs
        own = bad if not suspects else bad_with(None) if repeatable else np.zeros_like(bad)
        guilty = suspects if (bad & ~own).any() else []
        if len(guilty) > 1 and repeatable:
            guilty = [i for i in suspects if (bad_with(i) & ~own).any()] or suspects
        makes_nan = _has_nan([result]) and not _has_nan(operands[i] for i in guilty)
        if cause := _earliest(self._cause_of(operands[i]) for i in guilty):
            turned = makes_nan and not cause.found.turned_nan
            return replace(cause, found=replace(cause.found, turned_nan=op)) if turned else cause
        written = any(isinstance(x, float) and math.isinf(x) for x in leaves(tuple(op.attrs.values())))
        if not makes_nan and (written or not own.any()):
            return None
        index, value = _first(result, np.isnan(result) if makes_nan else own)
        shown = tuple(
            f"{name} = {_summary(x, index if x.shape == result.shape and _is_pointwise(op) else None)}"
            for name, x in zip(_operand_names(op), operands)
        )
        found = NanReport(op, "", value, index, shown, self.runs[op], op.origin.through(op.name))
        return _Cause(next(self.clock), found, operands, dict(self.sizes))


def _is_pointwise(op: Op) -> bool:
    return "elementwise" in (op.definition.forward or op.definition).traits


def _operand_names(op: Op) -> list[str]:
    """A gradient reads its forward op's operands, then that op's results, then their cotangents."""
    record, count, absent, rest = op.definition, len(op.operands), op.attrs.get("absent", ()), []
    if record.forward:
        record, count, absent = record.forward, len(op.attrs["wanted"]), op.attrs.get("missing", ())
        rest = ["result"] * len(op.attrs["cotangents"]) + ["cotangent"] * sum(op.attrs["cotangents"])
    names = [spec.name for spec in record.operands if spec.name not in absent]
    return (names + names[-1:] * count)[:count] + rest


def _summary(array: np.ndarray, index: Sequence[int] | None) -> str:
    if index is not None or array.size == 1:
        return f"{float(array.item(*index or ())):.6g}"
    extent = f" from {float(array.min()):.6g} to {float(array.max()):.6g}" if array.size else ""
    return f"{array.dtype.name}{list(array.shape)}{extent}"


def find_nan(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NanReport:
    """The first op to make a NaN or an infinity that reaches an output, in a function or a `Program`."""
    call = Call.of(function, args, kwargs)
    tracker = _Tracker(call.sizes)
    outermost = cause = tracker.follow(reopened(call.graph), call.arrays)
    if not outermost:
        first = _earliest(tracker.of_value.values())
        return NanReport(absorbed=first.found if first else None)
    origin = outermost.found.origin
    while cause and (op := cause.found.op) and is_composite(op.definition):
        inner = expand(op)
        cause = _Tracker(cause.sizes).follow(replace(inner, output_names=()), cause.operands)
        origin = cause.found.origin if cause and cause.found.op else origin
    return replace(outermost.found, origin=origin)
