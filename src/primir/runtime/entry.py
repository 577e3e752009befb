"""The way in from Python: one native built-in function that serves every program, guided by a table.

It takes a list of arguments. It gives a list of new arrays, or None if the arguments are not exactly what
the program was compiled for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from primir.kernels.loop_ir import F64, I32, I64, POINTER, Cell, Function, Module, Reg
from primir.runtime.workspace import ALIGNMENT, return_workspace, take_workspace

# Where NumPy 2 keeps an array's fields, in words. The type is CPython's own field.
_TYPE, _DATA, _RANK, _DIMS, _DESCR, _FLAGS = 1, 2, 3, 4, 7, 8
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
# An output from this size on reuses a block that a caller has dropped.
_RECYCLED_BYTES = 1 << 16

# The table starts with these words. An input's entry is (Python type, dtype, rank, sizes or -1...),
# and an output's is (dtype, rank, item size, whether its size depends on data).
_CHECK, _RUN, _CONSTANTS, _INPUTS, _OUTPUTS, _DIM_COUNT, _ENTRIES = range(7)
# The function's `self` is a tuple of these, and of whatever must outlive it.
_TABLE, _TAKE_BLOCK, _RAISE_FAILURE = range(3)


class Input(NamedTuple):
    dtype: np.dtype
    shape: Sequence[int]
    """With -1 for a size that may change."""
    is_number: bool = False


class Output(NamedTuple):
    dtype: np.dtype
    rank: int
    depends_on_data: bool


def entry_table(
    addresses: tuple[int, int, int], inputs: Sequence[Input], outputs: Sequence[Output]
) -> np.ndarray:
    """`addresses` are those of the program's check, of its driver, and of its constants."""
    dims = sum(len(input.shape) for input in inputs) + sum(output.rank for output in outputs)
    words = [*addresses, len(inputs), len(outputs), dims]
    for dtype, shape, is_number in inputs:
        python_type = {"f": float, "i": int, "b": bool}[dtype.kind] if is_number else np.ndarray
        words += [id(python_type), id(dtype), len(shape), *shape]
    for dtype, rank, depends_on_data in outputs:
        words += [id(dtype), rank, dtype.itemsize, depends_on_data]
    return np.array(words, np.int64)


def define_entry(module: Module) -> None:
    _define_new_array(module)
    _Call(module).emit()
    f = module.define("primir_entry", [POINTER, POINTER], POINTER)
    workspace = take_workspace(f)
    with f.when(_is_null(workspace), rare=True):
        f.leave(f.call("PyErr_NoMemory", returns=POINTER))
    result = f.call("call", *f.parameters, workspace, returns=POINTER)
    return_workspace(f, workspace)
    f.leave(result)


def _is_null(pointer: Reg) -> Reg:
    return pointer.to(I64).eq(0)


def _is(pointer: Reg, symbol: str) -> Reg:
    return pointer.to(I64).eq(pointer.function.address_of(symbol).to(I64))


def _call_python(f: Function, owner: Reg, item: int, number: Reg) -> Reg:
    argument = f.call("PyLong_FromLongLong", number, returns=POINTER)
    function = f.call("PyTuple_GetItem", owner, item, returns=POINTER)
    result = f.call("PyObject_CallOneArg", function, argument, returns=POINTER)
    f.call("Py_DecRef", argument)
    return result


def _define_new_array(module: Module) -> None:
    """`new_array(self, output's entry, dims, contents)`. The contents are copied in unless they are null."""
    f = module.define("new_array", [POINTER] * 4, POINTER)
    owner, entry, dims, contents = f.parameters
    descr, rank = entry.load(POINTER), entry.at(1).load()
    size, null = f.cell(entry.at(2).load()), f.constant(0, POINTER)
    with f.loop(0, rank) as axis:
        size.set(size.get() * dims.at(axis).load())
    block, data, flags = f.cell(null), f.cell(null), f.cell(0, I32)
    with f.when(size.get() >= _RECYCLED_BYTES):
        block.set(_call_python(f, owner, _TAKE_BLOCK, size.get() + ALIGNMENT))
        with f.when(_is_null(block.get()), rare=True):
            f.leave(null)
        data.set(((block.get().at(_DATA).load() + (ALIGNMENT - 1)) & -ALIGNMENT).to(POINTER))
        flags.set(_CONTIGUOUS_AND_ALIGNED | _WRITEABLE)
    f.call("Py_IncRef", descr)
    shape = (f.address_of("PyArray_Type"), descr, rank.to(I32), dims)
    array = f.call("PyArray_NewFromDescr", *shape, null, data.get(), flags.get(), null, returns=POINTER)
    with f.when(_is_null(array), rare=True):
        f.call("Py_DecRef", block.get())
        f.leave(null)
    with f.when(~_is_null(block.get())):
        f.call("PyArray_SetBaseObject", array, block.get(), returns=I32)
    with f.when(~_is_null(contents)):
        f.call("memmove", array.at(_DATA).load(POINTER), contents, size.get(), returns=POINTER)
    f.leave(array)


class _Call:
    """`call(self, arguments, workspace)`. A program gets a pointer per input and output, and their dims."""

    def __init__(self, module: Module) -> None:
        self.f = f = module.define("call", [POINTER] * 3, POINTER)
        self.owner, self.arguments, self.workspace = f.parameters
        self.table = f.call("PyTuple_GetItem", self.owner, _TABLE, returns=POINTER).at(_DATA).load(POINTER)
        self.inputs, self.outputs = self.table.at(_INPUTS).load(), self.table.at(_OUTPUTS).load()
        words = self.inputs * 2 + self.outputs + self.table.at(_DIM_COUNT).load()
        self.numbers = f.call("primir_reserve", self.workspace, 0, words * 8, returns=POINTER)
        with f.when(_is_null(self.numbers), rare=True):
            f.leave(f.call("PyErr_NoMemory", returns=POINTER))
        self.pointers = self.numbers.at(self.inputs)
        self.dims = self.pointers.at(self.inputs + self.outputs)

    def emit(self) -> None:
        f, table = self.f, self.table
        self._decline_if(f.call("PyList_Size", self.arguments, returns=I64).ne(self.inputs))
        entry, dims = f.cell(table.at(_ENTRIES)), f.cell(self.dims)
        with f.loop(0, self.inputs) as position:
            self._accept(position, entry, dims)
        self._decline_if(f.call(table.at(_CHECK).load(POINTER), self.dims, returns=I64).eq(0))
        results = f.call("PyList_New", self.outputs, returns=POINTER)
        with f.when(_is_null(results), rare=True):
            f.leave(results)
        self._make_outputs(results, entry.get(), dims.get(), afterwards=False)
        self.workspace.store(0)
        thread = f.call("PyEval_SaveThread", returns=POINTER)
        run, constants = table.at(_RUN).load(POINTER), table.at(_CONSTANTS).load(POINTER)
        f.call(run, self.pointers, self.dims, constants, self.workspace)
        f.call("PyEval_RestoreThread", thread)
        status = self.workspace.load()
        with f.when(status.ne(0), rare=True):
            f.call("Py_DecRef", results)
            with f.when(_is_null(f.call("PyErr_Occurred", returns=POINTER))):
                _call_python(f, self.owner, _RAISE_FAILURE, status)
            f.leave(0)
        self._make_outputs(results, entry.get(), dims.get(), afterwards=True)
        f.leave(results)

    def _decline_if(self, condition: Reg) -> None:
        with self.f.when(condition, rare=True):
            self.f.call("Py_IncRef", self.f.address_of("primir_none"))
            self.f.leave(self.f.address_of("primir_none"))

    def _accept(self, position: Reg, entry_cell: Cell, dims_cell: Cell) -> None:
        f, entry, dims = self.f, entry_cell.get(), dims_cell.get()
        argument = f.call("PyList_GetItem", self.arguments, position, returns=POINTER)
        kind, rank = entry.load(POINTER), entry.at(2).load()
        self._decline_if(argument.at(_TYPE).load().ne(kind.to(I64)))
        with f.when(_is(kind, "PyArray_Type")):
            dense = (argument.at(_FLAGS).load(I32) & _CONTIGUOUS_AND_ALIGNED).eq(_CONTIGUOUS_AND_ALIGNED)
            same_dtype = argument.at(_DESCR).load().eq(entry.at(1).load())
            same_rank = argument.at(_RANK).load(I32).to(I64).eq(rank)
            self._decline_if(~(dense & (same_dtype & same_rank)))
            with f.loop(0, rank) as axis:
                size, wanted = argument.at(_DIMS).load(POINTER).at(axis).load(), entry.at(3 + axis).load()
                self._decline_if((wanted >= 0) & size.ne(wanted))
                dims.at(axis).store(size)
            self.pointers.at(position).store(argument.at(_DATA).load())
        with f.otherwise():
            number = self.numbers.at(position)
            self.pointers.at(position).store(number)
            with f.when(_is(kind, "PyFloat_Type")):
                number.store(f.call("PyFloat_AsDouble", argument, returns=F64))
            with f.otherwise():
                overflow = f.stack_array(I32, 1)
                number.store(f.call("PyLong_AsLongLongAndOverflow", argument, overflow, returns=I64))
                self._decline_if(overflow.load(I32).ne(0))
        entry_cell.set(entry.at(3 + rank))
        dims_cell.set(dims.at(rank))

    def _make_outputs(self, results: Reg, entries: Reg, first_dims: Reg, afterwards: bool) -> None:
        """An output whose size depends on data is computed in the workspace, and copied out afterwards."""
        f, dims = self.f, self.f.cell(first_dims)
        with f.loop(0, self.outputs) as position:
            entry, pointer = entries.at(position * 4), self.pointers.at(self.inputs + position)
            with f.when(entry.at(3).load().eq(int(afterwards))):
                contents = pointer.load(POINTER) if afterwards else f.constant(0, POINTER)
                array = f.call("new_array", self.owner, entry, dims.get(), contents, returns=POINTER)
                with f.when(_is_null(array), rare=True):
                    f.call("Py_DecRef", results)
                    f.leave(array)
                f.call("PyList_SetItem", results, position, array, returns=I32)
                pointer.store(array.at(_DATA).load())
            dims.set(dims.get().at(entry.at(1).load()))
