"""What a program knows about its sizes, and a run that checks it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from primir.backends.reference import run_reference
from primir.errors import ShapeError
from primir.frontend.program import Program, checked_graph, require_weights
from primir.ir import Op, Origin, TensorType, Value
from primir.ops import Tensor
from primir.ops.contents import contents as contents_of
from primir.ops.expansion import relation_of
from primir.runtime.binding import bind_sizes, check_requirements
from primir.shape import Expr, Size, exact_quotient, symbols_in

__all__ = ["check_shapes", "constraints", "contents"]

Kind = Literal["equal", "unequal", "broadcastable", "divisible", "bounded"]

_KINDS: dict[str, Kind] = {"==": "equal", "!=": "unequal", "broadcasts to": "broadcastable", "<=": "bounded"}
_SIGNS = {kind: sign for sign, kind in _KINDS.items()} | {"divisible": "is divisible by"}


class Constraint(NamedTuple):
    """A relation between two sizes that could not be proved, and so is checked when the program runs."""

    kind: Kind
    left: Size
    right: Size
    reason: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.left} {_SIGNS[self.kind]} {self.right}"


def constraints(program: Program) -> list[Constraint]:
    """The program's constraints, in order. One inside a region must hold only if the region runs."""
    found = (_constraint(op) for op in checked_graph(program).walk() if op.name == "require")
    return list({constraint[:3]: constraint for constraint in found}.values())


def _constraint(op: Op) -> Constraint:
    left, sign, right = relation_of(op.attrs)
    gap = left - right
    # Divisibility has no relation of its own: it is a remainder that equals zero.
    for atom in gap.atoms if sign == "==" and isinstance(gap, Expr) else ():
        if atom.kind == "floordiv" and isinstance(exact_quotient(gap, atom.args[0] % atom.args[1]), int):
            return Constraint("divisible", atom.args[0], atom.args[1], op.attrs["message"], op.origin)
    return Constraint(_KINDS[sign], left, right, op.attrs["message"], op.origin)


def contents(value: Value | Tensor) -> np.ndarray | None:
    """The elements of a small value that is known before the program runs, else None. They may be sizes."""
    return contents_of(value.value if isinstance(value, Tensor) else value)


def check_shapes(program: Program, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the program op by op on NumPy, and raises at the first result that belies its inferred type."""
    require_weights(checked_graph(program).weights)
    graph, arrays = program.graph, program.arrays(*args, **kwargs)
    sizes = bind_sizes(graph.inputs, arrays)
    check_requirements(graph, sizes)

    def compare(op: Op, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
        if op.name == "bind_size":
            sizes[str(op.attrs["binds"])] = int(operands[0])
        if len(results) != len(op.results):
            raise ShapeError(f"{op.describe()} should give {len(op.results)} results, not {len(results)}")
        for value, array in zip(op.results, results):
            # Only the interpreter knows how many units the current tile has.
            if symbols_in(value.shape) <= sizes.keys():
                inferred, real = value.type.substitute(sizes), TensorType(array.shape, array.dtype)
                if inferred is not real:
                    here = f", here {inferred}" if inferred is not value.type else ""
                    raise ShapeError(f"{op.describe()} is inferred as {value.type}{here}, but gave {real}")

    outputs = run_reference(graph, arrays, sizes, compare)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
