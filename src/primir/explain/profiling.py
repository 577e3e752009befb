"""`profile`: the time of each kernel in the compiled code, and its sums by op, role and source line."""

from __future__ import annotations

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from primir.atomic import replacing
from primir.display import aligned, duration, plain
from primir.explain import clocks, costs
from primir.explain.call import Call, line_of, shortened
from primir.ir import Graph, Op
from primir.ir.types import FLOAT32, FLOAT64
from primir.runtime import runner_for
from primir.runtime.runner import Runner
from primir.runtime.support import support

T = TypeVar("T")

_SECONDS_TO_MEASURE = 0.1
_MIN_RUNS, _MAX_RUNS = 3, 200
_KERNELS_SHOWN, _SUMS_SHOWN, _OPS_SHOWN = 20, 8, 2
# Two measurements at once would take each other's threads.
_measuring = threading.RLock()


def _composite(op: Op) -> str:
    return op.comp_op_name or op.name


def _summed(amounts: Iterable[tuple[Op, float]], key: Callable[[Op], T]) -> dict[T, float]:
    sums: dict[T, float] = defaultdict(float)
    for op, amount in amounts:
        sums[key(op)] += amount
    return dict(sorted(sums.items(), key=lambda item: -item[1]))


@dataclass(frozen=True)
class Row:
    """One kernel, summed over the steps and the tiles of one call."""

    op: Op
    position: int
    """Its place in the order in which kernels run."""
    seconds: float
    """Its part of the call's time. The kernels of a tile group share the group's."""
    calls: int
    flops: int
    bytes: int
    inside: str
    """The loops and the tile group around it."""
    shares: Mapping[Op, float] = field(repr=False)
    """An estimate of each fused op's part of the time."""

    @property
    def name(self) -> str:
        return self.op.attrs["op_name"]

    @property
    def ops(self) -> list[str]:
        """The program's ops that have a part in it, the costliest first."""
        return list(_summed(self.shares.items(), _composite))

    @property
    def kind(self) -> str:
        """The template that it was generated from, `custom` if it is registered, or `reference`."""
        if self.op.attrs["kernel_name"] != "host":
            return self.op.attrs["kernel_name"]
        return "reference" if self.op.attrs["kernel_key"][0] == "reference" else "custom"

    @property
    def role(self) -> str:
        return self.op.op_role

    @property
    def line(self) -> str:
        """The source line that has the largest part in it."""
        return next(iter(_summed(self.shares.items(), line_of)))

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gbytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile:
    """Prints as a table. All times are in seconds, for one call."""

    name: str
    rows: list[Row]
    """The kernels, slowest first."""
    seconds: float
    """The whole call, without any clock inside."""
    widened_at: list[str]
    """The lines where float32 became float64."""
    trace: list[dict[str, Any]]
    """The events of one call, in Chrome's format."""
    lowered: Graph

    @property
    def kernel_seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def by_op(self) -> dict[str, float]:
        """By composite op. A primitive that the program calls directly stands for itself."""
        return self.summed(_composite)

    @property
    def by_role(self) -> dict[str, float]:
        return self.summed(lambda op: op.op_role)

    @property
    def by_line(self) -> dict[str, float]:
        return self.summed(line_of)

    def summed(self, key: Callable[[Op], T]) -> dict[T, float]:
        """The kernels' time by a property of the primitives in them, largest first."""
        seconds = ((op, row.seconds * part) for row in self.rows for op, part in row.shares.items())
        return _summed(seconds, key)

    @property
    def notes(self) -> list[str]:
        by_width = self.summed(lambda op: any(v.dtype == FLOAT64 for v in op.operands + op.results))
        wide = by_width.get(True, 0.0)
        notes = [
            f"{shortened(line)} widens float32 to float64, which takes {self._percent(wide)} of the time"
            for line in self.widened_at[:_SUMS_SHOWN]
        ]
        fallbacks = sorted({row.name for row in self.rows if row.kind == "reference"})
        return notes + [f"{name} has no native kernel, so its reference runs in Python" for name in fallbacks]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace that Perfetto and chrome://tracing open."""
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": self.trace, "displayTimeUnit": "ns"}).encode())

    def _percent(self, seconds: float) -> str:
        return f"{seconds / (self.kernel_seconds or 1):.0%}"

    def _kernel_table(self) -> Iterator[Sequence[object]]:
        yield "time", "share", "calls", "GFLOP/s", "GB/s", "ops", "kind", "role", "inside", "line"
        for row in self.rows[:_KERNELS_SHOWN]:
            rates = f"{row.gflops:.1f}" if row.flops else "", f"{row.gbytes_per_second:.1f}"
            more = f" +{len(row.ops) - _OPS_SHOWN}" if len(row.ops) > _OPS_SHOWN else ""
            ops = ", ".join(row.ops[:_OPS_SHOWN]) + more
            about = ops, row.kind, row.role, row.inside, shortened(row.line)
            yield duration(row.seconds), self._percent(row.seconds), row.calls, *rates, *about
        if rest := self.rows[_KERNELS_SHOWN:]:
            seconds = sum(row.seconds for row in rest)
            yield duration(seconds), self._percent(seconds), "", "", "", f"{len(rest)} more", "", "", "", ""

    def __repr__(self) -> str:
        title = (
            f"{self.name}: {duration(self.seconds)} a call on {support().threads} threads; "
            f"with clocks, {duration(self.kernel_seconds)} in {len(self.rows)} kernels"
        )
        sections = [[plain(title)], aligned(self._kernel_table(), right=range(5))]
        for heading, sums in (("op", self.by_op), ("role", self.by_role), ("line", self.by_line)):
            rows = [(duration(t), self._percent(t), shortened(key)) for key, t in sums.items()][:_SUMS_SHOWN]
            sections.append(aligned([("time", "share", heading), *rows], right=(0, 1)))
        sections.append([plain(f"note: {note}") for note in self.notes])
        return "\n\n".join("\n".join(lines) for lines in sections if lines)


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Times each kernel of a function or a `Program`, compiled for the cpu, on these arguments."""
    return profile_call(Call.of(function, args, kwargs))


def profile_call(call: Call) -> Profile:
    timed = clocks.TimingRunner(call.graph)
    with _measuring:
        seconds, _ = _measure(runner_for("cpu")(call.graph), call, lambda: None)
        _, readings = _measure(timed, call, timed.recorder.take_totals)
        timed.recorder.start_events()
        timed(call.arrays)
    sites, events = timed.recorder.sites, timed.recorder.take_events()
    rows = _rows(sites, np.median(readings, axis=0).astype(np.int64), call.sizes)
    slowest_first = sorted(rows.values(), key=lambda row: -row.seconds)
    lowered = timed.recorder.graphs[0]
    return Profile(call.name, slowest_first, seconds, _widenings(call.graph), _trace(rows, events), lowered)


def _measure(runner: Runner, call: Call, take: Callable[[], T]) -> tuple[float, list[T]]:
    """The median time of a call, and what `take` gave after each."""
    runner(call.arrays)
    take()
    arguments = [np.require(array, requirements=("C", "A", "E")) for array in call.arrays]
    times: list[float] = []
    taken = []
    while len(times) < _MIN_RUNS or (len(times) < _MAX_RUNS and sum(times) < _SECONDS_TO_MEASURE):
        start = perf_counter()
        if runner.shortcut(arguments) is None:
            runner(arguments)
        times.append(perf_counter() - start)
        taken.append(take())
    return median(times), taken


def _rows(sites: Sequence[clocks.Site], totals: np.ndarray, sizes: Mapping[str, int]) -> dict[int, Row]:
    """By site. Inside a tile group the threads' times add up, so they are scaled to the group's own."""
    in_group: dict[int | None, int] = defaultdict(int)
    for site, nanoseconds in zip(sites, totals[:, clocks.NANOSECONDS].tolist()):
        in_group[site.group] += nanoseconds
    seconds: list[float] = []
    rows = {}
    for number, (site, (nanoseconds, calls, flops, moved, *_)) in enumerate(zip(sites, totals.tolist())):
        scale = 1e-9 if site.group is None else seconds[site.group] / max(in_group[site.group], 1)
        seconds.append(nanoseconds * scale)
        if site.op.name == "kernel":
            inside = " ".join([*(loop.name for loop in site.loops), *(["tile"] * (site.group is not None))])
            shares = costs.shares(site.op, sizes)
            rows[number] = Row(site.op, number, seconds[-1], calls, flops, moved, inside, shares)
    return rows


def _widenings(graph: Graph) -> list[str]:
    casts = (op for op in graph.walk() if op.name == "astype" and not op.tags.derived)
    widening = (op for op in casts if (op.operands[0].dtype, op.result.dtype) == (FLOAT32, FLOAT64))
    return list(dict.fromkeys(map(line_of, widening)))


def _trace(rows: Mapping[int, Row], events: np.ndarray) -> list[dict[str, Any]]:
    labels = {
        number: {
            "name": row.name,
            "cat": row.role,
            "args": {"kind": row.kind, "ops": row.ops, "line": row.line},
        }
        for number, row in rows.items()
    }
    group, first = {"name": "tile group", "cat": "tile"}, int(events[:, 2].min()) if len(events) else 0
    trace = [
        {**labels.get(site, group), "ph": "X", "pid": 0, "tid": thread}
        | {"ts": (start - first) / 1e3, "dur": (end - start) / 1e3}
        for site, thread, start, end in events.tolist()
    ]
    if len(events) == clocks.MAX_EVENTS:
        end = {"name": f"the trace stops after {len(events)} events", "ph": "i", "s": "g", "pid": 0, "tid": 0}
        trace.append(end | {"ts": trace[-1]["ts"]})
    return trace
