"""`lower`: a program as the kernels that a back end runs."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral

from primir.errors import ArgumentError, suggestion
from primir.frontend.program import Program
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

    known = dict.fromkeys(symbols_in(size for port in program.inputs for size in port.shape), _TYPICAL_SIZE)
    for name, size in (sizes or {}).items():
        if name not in known:
            raise ArgumentError(f"there is no size {name!r}{suggestion(name, known)}")
        if not isinstance(size, Integral) or size < 0:
            raise ArgumentError(f"the size {name} must be a non-negative integer, not {size!r}")
        known[name] = int(size)
    return Program(lower_variant(program.graph, known, backend), backend)
