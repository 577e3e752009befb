"""Makes a failing case smaller for as long as it fails in the same way."""

import re
from contextlib import suppress
from dataclasses import replace

from primir.shape import symbols_in
from tests.fuzz.case import SYMBOLS, Case, Input, Line
from tests.fuzz.checks import check
from tests.fuzz.isolation import Failure, outcomes

MAX_ATTEMPTS = 150


def shrink(case, failure):
    tried = {str(case)}
    while len(tried) < MAX_ATTEMPTS:
        candidates = [c for c in map(Case.pruned, _simpler(case)) if str(c) not in tried]
        for candidate, outcome in outcomes(check, candidates):
            tried.add(str(candidate))
            if isinstance(outcome, Failure) and outcome.kind == failure.kind:
                case, failure = candidate, outcome
                break
        else:
            break
    return case, failure


def _simpler(case):
    """The boldest changes come first."""
    if len(case.runs) > 1:
        yield from (replace(case, runs=(run,)) for run in case.runs)
    yield from (replace(case, outputs=(line.name,)) for line in case.lines)
    yield from (replace(case, outputs=tuple(y for y in case.outputs if y != x) or (x,)) for x in case.outputs)
    for plain in ({"check": "native"}, {"gradient": False}, {"machine": "host"}, {"style": "whole"}):
        yield replace(case, **plain)
    types = _types(case)
    for line in reversed(case.lines):
        rest = tuple(other for other in case.lines if other != line)
        if line.name in types and symbols_in(types[line.name].shape) <= set(SYMBOLS):
            yield replace(case, lines=rest, inputs=(*case.inputs, Input(line.name, types[line.name])))
        for operand in sorted(line.reads & types.keys()):
            if types[operand].ndim == types.get(line.name, types[operand]).ndim:
                yield _renamed(replace(case, lines=rest), line.name, operand)
    yield replace(case, static=())
    yield replace(case, inputs=tuple(x._replace(is_weight=False) for x in case.inputs))
    for name in "nmk":
        size = case.runs[0][name]
        for smaller in sorted({1, 2, size // 2} & set(range(size))):
            run = case.runs[0] | {name: smaller}
            yield replace(case, runs=(run | {"b": min(run["b"], run["n"])},))


def _types(case):
    scope = {}
    # The failure may lie in tracing. The lines before it still have their types.
    with suppress(Exception):
        case.traced(scope)
    return {x.name: scope[x.name].type for x in (*case.inputs, *case.lines) if x.name in scope}


def _renamed(case, old, new):
    lines = tuple(Line(line.name, re.sub(rf"\b{old}\b", new, line.source)) for line in case.lines)
    return replace(case, lines=lines, outputs=tuple(new if name == old else name for name in case.outputs))
