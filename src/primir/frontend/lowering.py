"""`lower`: a program as the kernels that a back end runs."""

from __future__ import annotations

from collections.abc import Mapping

from primir.frontend.passes import checked_sizes
from primir.frontend.program import Program, checked_graph
from primir.runtime import runner_for
from primir.shape import symbols_in

__all__ = ["lower"]

# Stands for each size that is not given, so that sizes which meet in a broadcast count as equal.
_TYPICAL_SIZE = 64


def lower(program: Program, backend: str = "cpu", sizes: Mapping[str, int] | None = None) -> Program:
    """The program in the kernel dialect. Kernel ops have an `op_name`, `kernel_name` and `kernel_key`.

    Symbolic sizes stay symbolic. Those that meet in a broadcast must be equal in each call of the result,
    unless the example `sizes` make one of them 1.
    """
    runner_for(backend)
    from primir.runtime.compiler import lower_variant

    symbols = symbols_in(size for value in checked_graph(program).inputs for size in value.shape)
    known = dict.fromkeys(symbols, _TYPICAL_SIZE) | checked_sizes(sizes, symbols)
    return Program(lower_variant(program.graph, known, backend), backend)
