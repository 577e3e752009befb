"""Joins loaded code and weights into a Python function. Nothing here knows the IR, so it imports quickly."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from primir import errors
from primir.backends.cpu.machine import Library
from primir.kernels.abi import OUT_OF_MEMORY, PYTHON_ERROR
from primir.runtime.entry import Input, Output, entry_table
from primir.runtime.support import support
from primir.runtime.workspace import ALIGNMENT

EXPORTED = ("check", "run")

Variant = Callable[[list[Any]], list[np.ndarray] | None]
"""Gives None unless the arguments are exactly what its code was compiled for."""


class Linkage(NamedTuple):
    library: Library
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    failures: Sequence[tuple[str, str]]
    """For each error code, the name of the error's class and the message."""
    weights: Sequence[tuple[np.ndarray, int]]
    """Each with the width of the panels in which the code reads it, or 0."""


def load_library(object_code: bytes) -> Library:
    return Library(object_code, EXPORTED, support().symbols)


def link(linkage: Linkage, *kept: object) -> Variant:
    buffers = [
        _packed(array, width) if width else np.ascontiguousarray(array) for array, width in linkage.weights
    ]
    constants = np.array([buffer.ctypes.data for buffer in buffers], np.int64)
    addresses = (linkage.library["check"], linkage.library["run"], constants.ctypes.data)
    table = entry_table(addresses, linkage.inputs, linkage.outputs)
    on_failure = partial(_raise_failure, linkage.failures)
    return support().builtin(table, on_failure, linkage.library, buffers, constants, *kept)


def _packed(matrices: np.ndarray, width: int) -> np.ndarray:
    """The panels of a matmul's second operand, each with its rows adjacent."""
    *batch, depth, columns = matrices.shape
    whole, rest = divmod(columns, width)
    shape = (*batch, whole + bool(rest), depth, width)
    size = math.prod(shape) * matrices.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    panels = raw[-raw.ctypes.data % ALIGNMENT :][:size].view(matrices.dtype).reshape(shape)
    split = matrices[..., : whole * width].reshape(*batch, depth, whole, width)
    panels[..., :whole, :, :] = split.swapaxes(-2, -3)
    panels[..., whole:, :, :rest] = matrices[..., None, :, whole * width :]
    panels[..., whole:, :, rest:] = 0
    return panels


def _raise_failure(failures: Sequence[tuple[str, str]], status: int) -> NoReturn:
    if status == OUT_OF_MEMORY:
        raise errors.OutOfMemoryError("the program's intermediate values do not fit in memory")
    if status == PYTHON_ERROR:
        from primir.runtime.host_steps import take_error

        raise take_error()
    kind, message = failures[status - 1]
    raise getattr(errors, kind)(message)
