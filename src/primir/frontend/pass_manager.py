"""Runs passes in order, and verifies, times, counts and prints between them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TextIO

from primir.display import aligned
from primir.errors import ArgumentError, ArgumentTypeError, VerifyError, suggestion
from primir.frontend.lowering import lower
from primir.frontend.passes import decompose, gradients, recompute, simplify
from primir.frontend.program import Program
from primir.ir import verify
from primir.logs import debug

__all__ = ["PassManager", "register_pass"]

Pass = Callable[[Program], Program]

_named: dict[str, Pass] = {run.__name__: run for run in (decompose, gradients, lower, recompute, simplify)}


def register_pass(run: Pass) -> Pass:
    """Lets `PassManager` and `primir opt` call a function or a `Patterns` by its name."""
    if (name := _name_of(run)) in _named:
        raise ArgumentError(f"a pass named {name!r} is already registered")
    _named[name] = run
    return run


def _name_of(run: Pass) -> str:
    return getattr(getattr(run, "func", run), "__name__", type(run).__name__)


def _find(run: str | Pass) -> Pass:
    if callable(run):
        return run
    if run not in _named:
        hint = suggestion(str(run), _named) or f"; the passes are {', '.join(sorted(_named))}"
        raise ArgumentError(f"there is no pass {run!r}{hint}")
    return _named[run]


class PassRecord(NamedTuple):
    """One run of one pass. The counts are of ops by name, regions included."""

    name: str
    seconds: float
    before: Counter[str]
    after: Counter[str]


class PassManager:
    """Calling it runs `passes`: names, or anything that takes a program and gives one."""

    def __init__(
        self,
        passes: str | Iterable[str | Pass],
        *,
        verify: bool = True,
        print_after_all: TextIO | None = None,
    ) -> None:
        """`passes` may be one text, as in "decompose,simplify". `print_after_all` is a stream."""
        if isinstance(passes, str):
            passes = filter(None, map(str.strip, passes.split(",")))
        self.passes, self.verify, self.print_after_all = list(map(_find, passes)), verify, print_after_all
        self.records: list[PassRecord] = []
        """Of the latest run."""

    def __call__(self, program: Program) -> Program:
        self.records = []
        counts = self._inspect(program, "before any pass")
        for run in self.passes:
            name, start = _name_of(run), time.perf_counter()
            program = run(program)
            seconds = time.perf_counter() - start
            before, counts = counts, self._inspect(program, f"after {name}")
            self.records.append(PassRecord(name, seconds, before, counts))
            totals = before.total(), counts.total()
            debug(__name__, "%s: %d ops to %d in %.1f ms", name, *totals, seconds * 1e3)
            if self.print_after_all:
                self.print_after_all.write(f"# after {name}\n{program}")
        return program

    def _inspect(self, program: Program, when: str) -> Counter[str]:
        if not isinstance(program, Program):
            raise ArgumentTypeError(f"{when}: expected a Program, not {type(program).__name__}")
        try:
            if self.verify:
                verify(program.graph)
        except VerifyError as error:
            raise VerifyError(f"{when}: {error}") from None
        return Counter(op.name for op in program.graph.walk())

    def report(self) -> str:
        """The latest run as a table."""
        rows = [("pass", "ms", "ops before", "ops after")]
        rows += [
            (r.name, f"{r.seconds * 1e3:.2f}", str(r.before.total()), str(r.after.total()))
            for r in self.records
        ]
        return "\n".join(aligned(rows, right=(1, 2, 3)))
