"""Runs graphs: checks inputs, compiles variants, plans memory, and owns threads and the code cache."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from primir.errors import ArgumentError, suggestion

if TYPE_CHECKING:
    from primir.runtime.runner import Runner

# Each loads on first use. Cached code needs neither.
_RUNNERS = {"cpu": "primir.runtime.native:NativeRunner", "reference": "primir.runtime.runner:Runner"}


def runner_for(backend: str) -> type[Runner]:
    if backend not in _RUNNERS:
        raise ArgumentError(f"there is no back end {backend!r}{suggestion(backend, _RUNNERS)}")
    return pkgutil.resolve_name(_RUNNERS[backend])
