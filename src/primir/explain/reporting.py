"""`report`: one HTML page that links source lines, ops, primitives and kernels."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from primir.atomic import replacing
from primir.display import duration
from primir.explain.call import UNKNOWN_LINE, Call, line_of, shortened
from primir.explain.profiling import Profile, Row, profile_call
from primir.ir import Graph, Op, Origin, Tags, Value
from primir.ir.printer import format_attr
from primir.kernels.reopen import reopened
from primir.rewrite import Rebuild
from primir.rewrite.patterns import fill_value

Item = dict[str, Any]

_CONTEXT_LINES = 2
_MAX_TEXT = 200
_UNLISTED = frozenset({"constant", "weight", "require"})


class _Line(str):
    """The first step of an origin, which also knows its op. Every pass carries it along like any other."""

    op: Op


class _MarkOps(Rebuild):
    def tags(self, op: Op) -> Tags:
        line = _Line(line_of(op))
        line.op = op
        return op.tags._replace(origin=Origin((line, *op.origin[1:])))


def report(function: Callable[..., Any], /, *args: Any, path: str | os.PathLike[str], **kwargs: Any) -> Path:
    """Profiles a function or a `Program` on these arguments, and writes the page to `path`."""
    return write_report(Call.of(function, args, kwargs), path)


def write_report(call: Call, path: str | os.PathLike[str]) -> Path:
    import jinja2

    graph = reopened(call.graph)
    profile = profile_call(call._replace(graph=_MarkOps()(graph)))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = templates.get_template("report.html").render(
        profile=profile,
        inputs=[f"{v.name}: {x.dtype.name}{list(x.shape)}" for v, x in zip(graph.inputs, call.arrays)],
        duration=lambda seconds: duration(seconds).replace("us", "µs"),
        data=_page_data(graph, profile, call.sizes),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return Path(path)


def _page_data(graph: Graph, profile: Profile, sizes: Mapping[str, int]) -> dict[str, list[Item]]:
    """Four lists. An item names, by position, its `line`, `op` and `kernel`, and what it `reads`."""
    ops = _numbered(op for op in graph.walk() if _is_listed(op))
    source = list(_source(dict.fromkeys(map(line_of, ops))))
    lines = {item.pop("key"): position for position, item in enumerate(source) if "key" in item}
    rows = sorted(profile.rows, key=lambda row: row.position)
    kernels = _numbered(row.op for row in rows)
    primitives: list[Item] = []
    for number, row in enumerate(rows):
        inner = [op for op in row.op.regions[0].ops if _is_listed(op)]
        numbers = {op: len(primitives) + i for i, op in enumerate(inner)}
        for op in inner:
            owner = ops.get(getattr(line_of(op), "op", op))
            links = {"op": owner, "kernel": number, "reads": _reads(op, numbers, {})}
            primitives.append(_describe(op, sizes) | links | {"seconds": row.seconds * row.shares.get(op, 0)})
    sources = _region_sources(graph.walk())
    kernel_sources = _region_sources(profile.lowered.walk())
    return {
        "lines": source,
        "ops": [
            _describe(op, sizes) | {"line": lines[line_of(op)], "reads": _reads(op, ops, sources)}
            for op in ops
        ],
        "primitives": primitives,
        "kernels": [
            _describe_kernel(row, sizes) | {"reads": _reads(row.op, kernels, kernel_sources)} for row in rows
        ],
    }


def _is_listed(op: Op) -> bool:
    """Equal literals merge all over a program, and would link unrelated lines."""
    return op.name not in _UNLISTED and not (op.has("view") and fill_value(op.result) is not None)


def _numbered(ops: Iterator[Op]) -> dict[Op, int]:
    return {op: number for number, op in enumerate(ops)}


def _describe(op: Op, sizes: Mapping[str, int]) -> Item:
    attrs = ", ".join(f"{name}={format_attr(value)}" for name, value in op.attrs.substitute(sizes).items())
    types = ", ".join(str(value.type.substitute(sizes)) for value in op.results)
    about = {"name": op.name, "type": types[:_MAX_TEXT], "role": op.op_role, "attrs": attrs[:_MAX_TEXT]}
    return about | {"origin": shortened(str(op.origin))}


def _describe_kernel(row: Row, sizes: Mapping[str, int]) -> Item:
    facts = [
        f"{row.kind} kernel for {', '.join(row.op.attrs['kernel_key'])}",
        f"{row.calls:,} calls inside {row.inside}" if row.inside else "",
        f"{row.gflops:.1f} GFLOP/s" if row.flops else "",
        f"{row.gbytes_per_second:.1f} GB/s",
    ]
    about = {"name": row.name, "attrs": " · ".join(filter(None, facts)), "seconds": row.seconds}
    return _describe(row.op, sizes) | about


def _region_sources(ops: Iterator[Op]) -> dict[Value, list[Value]]:
    """The operand behind each input of a region, and the regions' outputs behind each result."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in ops:
        for position, region in enumerate(() if op.name == "kernel" else op.regions):
            for inner, outer in zip(region.inputs, op.operands[op.name == "cond" :]):
                sources[inner].append(outer)
            is_test = op.name == "while_loop" and position == 0
            for outer, inner in zip(op.results, () if is_test else region.outputs):
                sources[outer].append(inner)
    return sources


def _reads(op: Op, numbers: dict[Op, int], sources: dict[Value, list[Value]]) -> list[int]:
    found, pending = set(), list(op.operands)
    while pending:
        value = pending.pop()
        if value in sources:
            pending += sources[value]
        elif value.op in numbers:
            found.add(numbers[value.op])
    return sorted(found)


def _source(origins: Collection[str]) -> Iterator[Item]:
    """A heading per file, and its lines around those that made ops. A model's node is a line of its own."""
    files: dict[str, dict[int, str]] = defaultdict(dict)
    nodes = []
    for origin in origins:
        path, _, number = origin.rpartition(":")
        if number.isdecimal() and len(number) < 10 and 0 < int(number) <= len(_read(path)):
            files[path][int(number)] = origin
        else:
            nodes.append(origin)
    for path, used in files.items():
        yield {"heading": True, "name": shortened(path)}
        text = _read(path)
        near = {n + gap for n in used for gap in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        for n in sorted(near.intersection(range(1, len(text) + 1))):
            link = {"key": used[n], "origin": shortened(used[n])} if n in used else {}
            yield {"number": n, "name": text[n - 1].rstrip()[:_MAX_TEXT]} | link
    for node in nodes:
        yield {"key": node, "name": shortened(node) or UNKNOWN_LINE, "origin": shortened(node)}


def _read(path: str) -> Sequence[str]:
    """A loaded program can claim any origin, so only Python files and a notebook's cells are shown."""
    is_source = path in linecache.cache or (path.endswith(".py") and os.path.isfile(path))
    return linecache.getlines(path) if is_source else ()
