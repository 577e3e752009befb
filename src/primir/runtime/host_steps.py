"""Calls kernels that primir did not generate: C straight from the driver, and Python through a callback."""

from __future__ import annotations

import ctypes
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from primir.backends import calling
from primir.backends.registry import kernel_for
from primir.ir import Op
from primir.kernels.abi import PYTHON_ERROR
from primir.kernels.codegen import symbols_of
from primir.kernels.dialect import layouts_of
from primir.kernels.indices import Strided, view_of
from primir.kernels.loop_ir import BYTE, F64, I32, I64, POINTER, Function, Reg
from primir.ops.core.views import numel
from primir.runtime.pool import MIN_PARALLEL_WORK
from primir.shape import Expr, evaluate

if TYPE_CHECKING:
    from primir.runtime.driver import Driver

_Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))
_pending = threading.local()


class HostStep(NamedTuple):
    """Compiled code holds the address of `function`, so it keeps the step alive and is never cached."""

    kernel: Op
    function: Any


class _Place(NamedTuple):
    """Where an operand or a result of the kernel's op lies: in which of the kernel's buffers, and how."""

    buffer: int
    layout: Strided
    dtype: np.dtype


def emit_host_step(driver: Driver, kernel: Op, pointers: Sequence[Reg]) -> None:
    f, op = driver.function, kernel.regions[0].ops[-1]
    function = kernel_for(op, kernel.attrs["kernel_key"])
    if calling.is_c_function(function):
        _emit_c_call(driver, function, op, _places(kernel), pointers)
    else:
        symbols = symbols_of(kernel)
        function = _Callback(partial(_call_back, function, op, _places(kernel), symbols))
        words = driver.arguments([*(driver.sizes.symbols[name] for name in symbols), *pointers])
        driver.workspace.store(f.call(_callee(f, function), words, returns=I64))
        driver.stop_on_failure()
    # Its cost is unknown, so a loop around it polls at every step.
    driver.work.append(MIN_PARALLEL_WORK)
    driver.tables.host_steps.append(HostStep(kernel, function))


def announce_fallbacks(steps: Sequence[HostStep]) -> None:
    kernels = [step.kernel for step in steps if step.kernel.attrs["kernel_key"][0] == "reference"]
    if names := ", ".join(sorted({kernel.attrs["op_name"] for kernel in kernels})):
        warnings.warn(f"{names}: no native kernel, so the reference kernel runs in Python", stacklevel=6)


def take_error() -> BaseException:
    """What the last Python kernel on this thread raised."""
    return vars(_pending).pop("error")


def _callee(f: Function, function: Any) -> Reg:
    return f.constant(calling.address_of(function)).to(POINTER)


def _places(kernel: Op) -> list[_Place]:
    (body,), layouts = kernel.regions, layouts_of(kernel)
    op, buffers = body.ops[-1], [*body.inputs, *body.outputs]
    places = []
    for value in op.operands + op.results:
        view = view_of(value) if value in op.operands else None
        buffer = buffers.index(view.source if view else value)
        layout = view.strided(layouts[buffer]) if view else layouts[buffer]
        assert layout is not None
        places.append(_Place(buffer, layout, value.dtype))
    return places


def _emit_c_call(
    driver: Driver, function: Any, op: Op, places: list[_Place], pointers: Sequence[Reg]
) -> None:
    f, sizes, signature = driver.function, driver.sizes, calling.Signature(op)

    def array(values: Sequence[Any]) -> Reg:
        words = f.stack_array(I64, max(len(values), 1))
        for position, value in enumerate(values):
            words.at(position).store(value)
        return words

    def describe(data: Reg | int, dtype: np.dtype, layout: Strided, size: Any) -> list[Any]:
        shape, strides = (array(list(map(sizes, axes))) for axes in (layout.shape, layout.strides))
        return [data, f.address_of(dtype.name.encode() + b"\0"), size, len(layout.shape), shape, strides]

    buffers = []
    for buffer, layout, dtype in places[: len(op.operands) if signature.measured else None]:
        data = pointers[buffer].at(sizes(layout.offset * dtype.itemsize), BYTE)
        buffers.append(describe(data, dtype, layout, sizes(numel(layout.shape))))
    for type in signature.results if signature.measured else ():
        shape = tuple(calling.known_shape(type, sizes.symbols))
        buffers.append(describe(0, type.dtype, Strided(shape, (0,) * type.ndim), 0))
    absent = [0] * calling.BUFFER_WORDS
    table = array([word for i in signature.buffers for word in (absent if i is None else buffers[i])])
    floats = [sizes(n).to(F64) if isinstance(n, Expr) else f.constant(n, F64) for n in signature.numbers]
    numbers = array(floats)
    status = f.call(_callee(f, function), len(signature.buffers), table, numbers, returns=I32)
    driver.tables.failures.append(("KernelError", f"{op.describe()}: {calling.C_FAILURE}"))
    driver.fail_if(status.ne(0), len(driver.tables.failures))
    for place, (result, axis) in zip(places[len(op.operands) :], signature.measured):
        *_, shape_words, _ = buffers[len(op.operands) + result]
        pointers[place.buffer].store(shape_words.at(axis).load())


def _call_back(
    function: Callable[..., Any], op: Op, places: list[_Place], symbols: list[str], words: Any
) -> int:
    """`words` are the symbols' values, and then the buffers' addresses."""
    try:
        sizes = dict(zip(symbols, words[: len(symbols)]))
        addresses, count = [words[len(symbols) + place.buffer] for place in places], len(op.operands)
        # The kernel, or a traceback through it, may outlive the workspace. So it sees only copies.
        operands = [_array_at(a, place, sizes).copy() for a, place in zip(addresses, places[:count])]
        results = calling.call_kernel(function, op, operands, sizes)
        for address, place, result in zip(addresses[count:], places[count:], results):
            _array_at(address, place, sizes)[...] = result
    except BaseException as error:
        error.add_note(f"in the kernel of {op.describe()}")
        _pending.error = error
        return PYTHON_ERROR
    return 0


def _array_at(address: int, place: _Place, sizes: Mapping[str, int]) -> np.ndarray:
    layout, itemsize = place.layout, place.dtype.itemsize
    shape = [evaluate(size, sizes) for size in layout.shape]
    if 0 in shape:
        return np.empty(shape, place.dtype)
    first = (ctypes.c_char * itemsize).from_address(address + evaluate(layout.offset, sizes) * itemsize)
    strides = [evaluate(stride, sizes) * itemsize for stride in layout.strides]
    raw = np.frombuffer(memoryview(first), f"V{itemsize}")
    return np.lib.stride_tricks.as_strided(raw, shape, strides).view(place.dtype)
