"""Transforms from one `Program` to another."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real

from primir import transforms
from primir.errors import ArgumentError, ArgumentTypeError, suggestion
from primir.frontend.nests import unique_names
from primir.frontend.program import Program, checked_graph
from primir.ir import Builder, definition, guard, is_float
from primir.logs import debug
from primir.ops import Tensor
from primir.ops.tensor import filled
from primir.transforms.decompose import Decompose
from primir.transforms.forward import or_zeros
from primir.transforms.memory_budget import fit_budget
from primir.transforms.recompute import recompute_cheap
from primir.transforms.reverse import weights_as_inputs

__all__ = ["decompose", "gradients", "recompute", "simplify"]


def _names(names: str | Collection[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentTypeError(f"expected a name or a collection of names, not {names!r}")
    return listed  # type: ignore[return-value]


def checked_sizes(sizes: Mapping[str, int] | None, symbols: Collection[str]) -> dict[str, int]:
    """A user's values for some of a program's symbols."""
    for name, size in (sizes or {}).items():
        if name not in symbols:
            raise ArgumentError(f"there is no size {name!r}{suggestion(name, symbols)}")
        if not isinstance(size, Integral) or size < 0:
            raise ArgumentError(f"the size {name} must be a non-negative integer, not {size!r}")
    return {name: int(size) for name, size in (sizes or {}).items()}


def decompose(
    program: Program, whitelist: Collection[str] | None = None, blacklist: Collection[str] | None = None
) -> Program:
    """Replaces composite ops by primitives: those in `whitelist` (default: all) and not in `blacklist`.

    The result's `replaced` counts, by name, the ops of `program` that were replaced.
    """
    allowed = None if whitelist is None else set(map(definition, _names(whitelist)))
    kept = set(map(definition, _names(blacklist or ())))
    run = Decompose(lambda op: op not in kept and (allowed is None or op in allowed))
    result = Program(run(checked_graph(program)), program.backend)
    result.replaced = dict(run.replaced)
    debug(__name__, "decompose replaced %s", result.replaced)
    return result


def simplify(program: Program) -> Program:
    """Folds constants, merges equal ops, drops dead ones, and applies the algebraic rewrites."""
    return Program(transforms.simplify(checked_graph(program)), program.backend)


def recompute(
    program: Program, budget: float | None = None, sizes: Mapping[str, int] | None = None
) -> Program:
    """Decomposes a program, and has its backward pass compute some values again instead of keeping them.

    Without a budget, only cheap element-wise ops are repeated, where that moves fewer bytes. With
    one, any op may be, until the intermediate values fit in `budget` bytes at the given symbolic `sizes`.
    """
    if budget is None and sizes is not None:
        raise ArgumentError("recompute takes sizes only together with a budget")
    if not (budget is None or (isinstance(budget, Real) and 0 <= budget < math.inf)):
        raise ArgumentError(f"a budget is a number of bytes, not {budget!r}")
    numbers = checked_sizes(sizes, checked_graph(program).symbols)
    graph = transforms.simplify(transforms.decompose(program.graph))
    if budget is None:
        return Program(recompute_cheap(graph), program.backend)
    return Program(fit_budget(graph, int(budget), numbers), program.backend)


def gradients(
    program: Program, of: str | int | None = None, wrt: str | Sequence[str] | None = None
) -> Program:
    """Adds, as further outputs, the gradients of the sum of the output `of` (default: the first).

    `wrt` names inputs or weights (default: every float input).
    """
    graph = checked_graph(program)
    outputs = list(graph.output_names)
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
        variables = [(name, sources[name].value) for name in wanted]
        for name, value in [(outputs[target], graph.outputs[target]), *variables]:
            if not is_float(value.dtype):
                raise ArgumentTypeError(f"gradients need floats, but {name!r} is {value.type}")
        tensors, active = list(sources.values()), [name in wanted for name in sources]
        results, backward = transforms.pullback(weights_as_inputs(graph, weights), tensors, active)
        with guard(op_role="backward"):
            seeds = [filled(y.type, 1) if position == target else None for position, y in enumerate(results)]
            found = dict(zip(sources, or_zeros(backward(seeds), tensors)))
            values = [y.value for y in results] + [found[name].value for name in wanted]
        names = unique_names(outputs + [f"{name}_grad" for name in wanted])
        return Program(builder.finish(values, names), program.backend)
