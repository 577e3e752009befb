"""The text form of a graph. Every op has the same syntax."""

import json
import math
from typing import Any

import numpy as np

from primir.ir.graph import Graph, Op, Value
from primir.ir.provenance import Tags
from primir.ir.types import TensorType
from primir.shape import Expr

_DEFAULT_TAGS = Tags()


def format_graph(graph: Graph, provenance: bool = True) -> str:
    printer = _Printer(provenance)
    printer.graph(graph, "graph", "")
    return "\n".join(printer.lines) + "\n"


def format_attr(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_attr, value))}]"
    if isinstance(value, Expr):
        return f"size({value})"
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, np.generic):
        return format_attr(value.item())
    if isinstance(value, float) and math.isnan(value) and math.copysign(1, value) < 0:
        return "-nan"
    if value is None or isinstance(value, int | float | TensorType):
        return repr(value)
    return f"python({json.dumps(repr(value))})"


class _Printer:
    def __init__(self, provenance: bool) -> None:
        self.provenance = provenance
        self.lines: list[str] = []
        self.numbers: dict[Value, int] = {}
        self.count = 0

    def graph(self, graph: Graph, title: str, indent: str) -> None:
        self.lines.append(f"{indent}{title}({', '.join(map(self.define, graph.inputs))}) {{")
        for op in graph.ops:
            self.op(op, indent + "  ")
        outputs = [self.use(value) for value in graph.outputs]
        for position, name in enumerate(graph.output_names if self.provenance else ()):
            outputs[position] += f" {format_attr(name)}"
        self.lines.append(f"{indent}  return {', '.join(outputs)}".rstrip())
        self.lines.append(f"{indent}}}")

    def op(self, op: Op, indent: str) -> None:
        arguments = [*map(self.use, op.operands), *_assignments(sorted(op.attrs.items()))]
        line = f"{op.name}({', '.join(arguments)})"
        if op.results:
            line = f"{', '.join(map(self.define, op.results))} = {line}"
        shown = Tags._fields if self.provenance else ("recompute", "derived")
        tags = [(name, getattr(op.tags, name)) for name in shown]
        if tags := [(name, value) for name, value in tags if value != getattr(_DEFAULT_TAGS, name)]:
            line += f"  @({', '.join(_assignments(tags))})"
        self.lines.append(indent + line)
        for title, region in zip(op.definition.regions, op.regions):
            self.graph(region, title, indent + "  ")

    def define(self, value: Value) -> str:
        self.numbers[value] = self.count
        self.count += 1
        name = f" {format_attr(value.name)}" if value.name and self.provenance else ""
        return f"{self.use(value)}{name}: {value.type}"

    def use(self, value: Value) -> str:
        return f"%{self.numbers[value]}"


def _assignments(items: list[tuple[str, Any]]) -> list[str]:
    return [f"{name}={format_attr(value)}" for name, value in items]
