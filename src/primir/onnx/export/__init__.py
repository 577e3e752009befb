"""Programs as ONNX files. See docs/export.md."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path

from primir.errors import ExportError
from primir.frontend.program import Program, require_weights
from primir.ir import Graph, Op
from primir.onnx.export import forms  # noqa: F401  (importing them registers them)
from primir.onnx.export.lowering import NODE, UNMET, Lowering
from primir.onnx.export.registry import has_form
from primir.onnx.export.target import Target
from primir.onnx.export.writer import Writer
from primir.transforms import decompose, simplify
from primir.transforms.raising import ATTENTION, raise_composites

__all__ = ["Export", "Target", "raisable"]

_RAISED_TO = {
    "layer_norm": "LayerNormalization",
    "rms_norm": "RMSNormalization",
    "gelu": "Gelu",
    ATTENTION: "Attention",
}
_MAX_ORIGINS = 3


def raisable(target: Target) -> list[str]:
    """The composites that are worth recognising, because the target has a node for them."""
    return [name for name, op_type in _RAISED_TO.items() if target.has(op_type)]


class Export:
    """A program in the nodes that `target` has. If there are none for some op, making it raises."""

    def __init__(self, program: Program, target: Target, approximate: bool = False) -> None:
        require_weights(program.graph.weights)
        source = raise_composites(program.graph, raisable(target))
        source = simplify(decompose(source, lambda op: op.forward is not None and not has_form(op.name)))
        lowering = Lowering(target, approximate)
        graph = lowering.lower(source)
        if unmet := _unmet(graph):
            hint = not approximate and not _unmet(Lowering(target, True).lower(source))
            raise ExportError(*_complaint(unmet, target, hint))
        ops = list(graph.walk())
        self.op_types = Counter(op.attrs["op_type"] for op in ops if op.definition is NODE)
        made = (lowering.approximations.get(y) for op in ops for y in op.results)
        self.approximations = Counter(filter(None, made))
        """How often each approximation was made."""
        self._writer = Writer(graph, target.opset)

    def write(self, path: Path) -> None:
        self._writer.write(path)


def _unmet(graph: Graph) -> list[Op]:
    return [op for op in graph.walk() if op.definition is UNMET]


def _complaint(unmet: list[Op], target: Target, approximable: bool) -> list[str]:
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for op in unmet:
        groups[op.attrs["op"], op.attrs["needs"]].append(str(op.origin))
    limits = f"opset {target.opset}" + ("" if target.allowed is None else " with the allowed ops")
    lines = [f"these ops cannot be written in {limits}:"]
    for (name, needs), origins in groups.items():
        named = list(dict.fromkeys(filter(None, origins)))
        places = ", ".join(named[:_MAX_ORIGINS]) + (", ..." if len(named) > _MAX_ORIGINS else "")
        cause = f"lacks {', '.join(needs)}" if needs else "has no ONNX form and no decomposition"
        lines.append(f"  {name} ({len(origins)}{f', from {places}' if places else ''}) {cause}")
    if approximable:
        lines.append("with --approximate, or approximate=True, they can")
    return lines
