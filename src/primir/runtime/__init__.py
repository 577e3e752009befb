"""Runs graphs: checks inputs, compiles variants, plans memory, and owns threads and the code cache."""

from primir.errors import ArgumentError, suggestion
from primir.runtime.runner import Runner

__all__ = ["Runner", "runner_for"]

_BACKENDS = ("cpu", "reference")


def runner_for(backend: str) -> type[Runner]:
    if backend not in _BACKENDS:
        raise ArgumentError(f"there is no back end {backend!r}{suggestion(backend, _BACKENDS)}")
    if backend == "reference":
        return Runner
    # LLVM loads only when something is to be compiled.
    from primir.runtime.native import NativeRunner

    return NativeRunner
