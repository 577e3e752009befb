"""Transforms from one `Program` to another."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from primir import transforms
from primir.errors import ArgumentError, ArgumentTypeError, suggestion
from primir.frontend.nests import unique_names
from primir.frontend.program import Program
from primir.ir import Builder, definition, guard, is_float
from primir.ops import Tensor
from primir.ops.tensor import filled
from primir.transforms.forward import or_zeros
from primir.transforms.reverse import weights_as_inputs

__all__ = ["decompose", "gradients", "simplify"]


def _names(names: str | Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def decompose(
    program: Program, whitelist: Collection[str] | None = None, blacklist: Collection[str] | None = None
) -> Program:
    """Replaces composite ops by primitives: those in `whitelist` (default: all) that are not in `blacklist`."""
    allowed = None if whitelist is None else set(map(definition, _names(whitelist)))
    kept = set(map(definition, _names(blacklist or ())))
    graph = transforms.decompose(
        program.graph, lambda op: op not in kept and (allowed is None or op in allowed)
    )
    return Program(graph, program.backend)


def simplify(program: Program) -> Program:
    """Folds constants, merges equal ops, drops dead ones, and applies the algebraic rewrites."""
    return Program(transforms.simplify(program.graph), program.backend)


def gradients(
    program: Program, of: str | int | None = None, wrt: str | Sequence[str] | None = None
) -> Program:
    """Adds, as further outputs, the gradients of the sum of the output `of` (default: the first).

    `wrt` names inputs or weights (default: every float input).
    """
    graph, outputs = program.graph, list(program.graph.output_names)
    if not (of is None or of in outputs or of in range(len(outputs))):
        raise ArgumentError(f"there is no output {of!r}{suggestion(str(of), outputs)}")
    target = outputs.index(of) if isinstance(of, str) else of or 0
    inputs = [value.name for value in graph.inputs]
    wanted = [v.name for v in graph.inputs if is_float(v.dtype)] if wrt is None else _names(wrt)
    weights = [name for name in dict.fromkeys(wanted) if name not in inputs]
    for name in weights:
        if name not in graph.weights:
            raise ArgumentError(
                f"{name!r} is neither an input nor a weight{suggestion(name, [*inputs, *graph.weights])}"
            )
    with Builder() as builder:
        sources = {value.name: Tensor(builder.input(value.type, value.name)) for value in graph.inputs}
        sources |= {name: Tensor(builder.weight(graph.weights[name], name)) for name in weights}
        for name, value in [
            (outputs[target], graph.outputs[target]),
            *((n, sources[n].value) for n in wanted),
        ]:
            if not is_float(value.dtype):
                raise ArgumentTypeError(f"gradients need floats, but {name!r} is {value.type}")
        tensors = list(sources.values())
        results, backward = transforms.pullback(
            weights_as_inputs(graph, weights), tensors, [n in wanted for n in sources]
        )
        with guard(op_role="backward"):
            seeds = [filled(y.type, 1) if position == target else None for position, y in enumerate(results)]
            found = dict(zip(sources, or_zeros(backward(seeds), tensors)))
            values = [y.value for y in results] + [found[name].value for name in wanted]
        names = unique_names(outputs + [f"{name}_grad" for name in wanted])
        return Program(builder.finish(values, names), program.backend)
