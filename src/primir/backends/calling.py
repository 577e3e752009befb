"""How a kernel that primir did not generate is called. One in C is

typedef struct { void *data; const char *dtype; int64_t size, rank, *shape, *strides; } buffer;
int kernel(int64_t count, buffer *buffers, const double *attrs);
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from primir.errors import KernelError, UnsupportedError
from primir.ir import Op, TensorType
from primir.ir.inference import infer
from primir.ops.expansion import as_list
from primir.ops.opaque import fresh_axes, subject
from primir.shape import Expr, Size, evaluate, symbols_in

Arrays = list[np.ndarray]

BUFFER_WORDS = 6
UNKNOWN_SIZE = -1
C_FAILURE = "its C kernel reported a failure"

_CKernel = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_measured = threading.local()


def is_c_function(function: Any) -> bool:
    return isinstance(function, ctypes._CFuncPtr)  # type: ignore[attr-defined]


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _flat(nest: Any) -> Iterator[Any]:
    for item in nest:
        yield from _flat(item) if isinstance(item, list | tuple) else [item]


class Signature:
    """What the kernel of `op` takes and gives, as positions among the op's operands and then its results.

    A gradient's kernel is called like a VJP: on cotangents, and the forward op's operands and results.
    """

    def __init__(self, op: Op) -> None:
        definition, attrs = subject(op)
        self.op, count = op, len(op.operands)
        self.attrs = {name: attrs[name] for name in (definition.forward or definition).attrs}
        self.results: Sequence[TensorType] = [value.type for value in op.results]
        self.measured: list[tuple[int, int]] = []
        """For a `measure` op, the result and the axis whose size each of its own results is."""
        if definition is not op.definition:
            types = tuple(value.type for value in op.operands)
            self.results, self.measured = (
                infer(definition, types, attrs, ())[0],
                fresh_axes(definition, types, attrs),
            )
        self.takes: list[Any] = definition.arrange(range(count), attrs)
        self.gives: list[int | None] = list(range(count, count + len(self.results)))
        self.zeros: dict[int, int] = {}
        """For each cotangent that does not exist, the forward result that it belongs to."""
        if definition.forward:
            wanted, exists = attrs["wanted"], attrs["cotangents"]
            outputs = range(len(wanted), len(wanted) + len(exists))
            cotangents, gradients = iter(range(outputs.stop, count)), iter(self.gives)
            operands = definition.forward.arrange(range(len(wanted)), {"absent": attrs.get("missing", ())})
            self.takes = [*(next(cotangents) if flag else None for flag in exists), *operands, *outputs]
            self.gives = [next(gradients) if i is not None and wanted[i] else None for i in _flat(operands)]
            self.zeros = {i: outputs[i] for i, flag in enumerate(exists) if not flag}

    @property
    def buffers(self) -> list[int | None]:
        return [*_flat(self.takes), *self.gives]

    @property
    def numbers(self) -> list[Any]:
        """The attributes for a C kernel: in the record's order, with tuples spread and NaN for None."""
        numbers = [float("nan") if value is None else value for value in _flat(self.attrs.values())]
        for value in numbers:
            if not isinstance(value, Real | Expr):
                raise UnsupportedError(f"{self.op.describe()}: a C kernel takes numbers only, not {value!r}")
        return numbers


def known_shape(type: TensorType, known: Mapping[str, Any]) -> list[Size]:
    return [size if symbols_in([size]) <= known.keys() else UNKNOWN_SIZE for size in type.shape]


def call_kernel(function: Callable[..., Any], op: Op, operands: Arrays, sizes: Mapping[str, int]) -> Arrays:
    """Runs a kernel from Python, and checks what it gives against the shape rule."""
    signature = Signature(op)
    shapes = [[evaluate(size, sizes) for size in known_shape(type, sizes)] for type in signature.results]
    if is_c_function(function):
        results = _call_c(function, signature, operands, shapes, sizes)
    else:
        results = _call_python(function, signature, operands, sizes)
        for result, type, shape in zip(results, signature.results, shapes):
            fits = result.ndim == len(shape) and all(
                n in (m, UNKNOWN_SIZE) for n, m in zip(shape, result.shape)
            )
            if result.dtype != type.dtype or not fits:
                given = f"{result.dtype.name}{list(result.shape)}"
                raise KernelError(f"{op.describe()}: its kernel gave {given}, not {type.substitute(sizes)}")
        shapes = [list(result.shape) for result in results]
    return [np.array(shapes[i][axis], np.int64) for i, axis in signature.measured] or results


def _call_python(
    function: Callable[..., Any], signature: Signature, operands: Arrays, sizes: Mapping[str, int]
) -> Arrays:
    views = [np.broadcast_to(x, x.shape) for x in operands]  # Read-only.

    def fill(item: Any) -> Any:
        return list(map(fill, item)) if isinstance(item, list) else None if item is None else views[item]

    arguments = fill(signature.takes)
    for position, result in signature.zeros.items():
        arguments[position] = np.zeros_like(views[result])
    attrs = subject(signature.op)[1].without("fresh").substitute(sizes)
    # Finding a result's size takes the whole computation, so the call that follows gets the same result.
    last, given = vars(_measured).pop("last", (None, None))
    may_repeat = last is not None or signature.measured
    call = (function, attrs, [(x.dtype, x.shape, x.tobytes()) for x in operands]) if may_repeat else ()
    if call != last:
        given = as_list(function(*arguments, **{name: attrs[name] for name in signature.attrs}))
    if signature.measured:
        _measured.last = call, given
    if len(given) != len(signature.gives):
        raise KernelError(
            f"{signature.op.describe()}: its kernel gave {len(given)} results, not {len(signature.gives)}"
        )
    return [np.asarray(result) for result, position in zip(given, signature.gives) if position is not None]


def _call_c(
    function: Any, signature: Signature, operands: Arrays, shapes: list[list[int]], sizes: Mapping[str, int]
) -> Arrays:
    """While it is `measured`, a result has no data, and the kernel writes its size into `shapes`."""
    results = [
        np.empty([0] * len(shape) if signature.measured else shape, type.dtype)
        for shape, type in zip(shapes, signature.results)
    ]
    arrays = [*(np.require(x, requirements=("C", "A")) for x in operands), *results]
    layouts = [
        np.array([shape, [stride // x.itemsize for stride in x.strides]], np.int64)
        for x, shape in zip(arrays, [*(x.shape for x in operands), *shapes])
    ]
    names = [ctypes.create_string_buffer(x.dtype.name.encode()) for x in arrays]
    words = np.zeros((len(signature.buffers), BUFFER_WORDS), np.int64)
    for row, i in zip(words, signature.buffers):
        if i is not None:
            data = 0 if signature.measured and i >= len(operands) else arrays[i].ctypes.data
            shape, strides = (axes.ctypes.data for axes in layouts[i])
            row[:] = data, ctypes.addressof(names[i]), arrays[i].size, arrays[i].ndim, shape, strides
    numbers = np.array([evaluate(n, sizes) if isinstance(n, Expr) else n for n in signature.numbers], float)
    if _CKernel(address_of(function))(len(words), words.ctypes.data, numbers.ctypes.data):
        raise KernelError(f"{signature.op.describe()}: {C_FAILURE}")
    shapes[:] = [layout[0].tolist() for layout in layouts[len(operands) :]]
    return results
