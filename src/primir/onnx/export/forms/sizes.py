"""Symbolic sizes, computed from the shapes of the inputs. Each is an int64 vector of one element."""

from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from primir.errors import ShapeError
from primir.frontend.importing.library import internal, pr
from primir.ir import TensorType, current_builder
from primir.ir.types import INT64
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import node, pointwise, vector
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.ops.tensor import constant
from primir.shape import Atom, Expr, Size, is_nonnegative


@form("constant")
def _(*, values: tuple[Any, ...], type: TensorType) -> Tensor:
    pieces: list[Tensor] = []
    for symbolic, run in groupby(values, lambda value: isinstance(value, Expr)):
        if symbolic:
            pieces += [cast(_size(size), type.dtype) for size in run]
        else:
            pieces.append(constant(np.array(list(run), type.dtype)))
    return pr.reshape(pr.concat(pieces), type.shape)


def _size(size: Size) -> Tensor:
    if isinstance(size, int):
        return vector([size])
    known, key = active().computed_sizes, (current_builder(), size)
    if key not in known:
        known[key] = _atom(size.atom) if size.atom else reduce(pr.add, (_term(*term) for term in size.terms))
    return known[key]


def _term(monomial: tuple[Atom, ...], coefficient: int) -> Tensor:
    factors = [atom.size for atom in monomial] + ([coefficient] if coefficient != 1 or not monomial else [])
    return reduce(pr.multiply, map(_size, factors))  # type: ignore[arg-type]


def _atom(atom: Atom) -> Tensor:
    if atom.kind == "symbol":
        return _symbol(atom.text)
    if atom.kind == "floordiv":
        return _quotient(*atom.args)
    if atom.kind == "ramp":
        return pr.maximum(_size(atom.args[0]), 0)
    return reduce(lambda a, b: pr.where(a == 1, b, a), map(_size, atom.args))


def _symbol(name: str) -> Tensor:
    lowering = active()
    if name in lowering.bound:
        return pr.reshape(Tensor(lowering.bound[name]), (1,))
    if name not in lowering.axes:
        raise ShapeError(f"no axis of any input is the size {name} alone")
    x, axis = lowering.axes[name]
    shape = node("Shape", Tensor(x), out=TensorType((x.type.ndim,), INT64))
    return internal.slice_axis(shape, 0, axis, 1, 1)


def _quotient(a: Size, b: Size) -> Tensor:
    """Rounds down. Division by zero gives 0."""
    dividend, divisor = _size(a), _size(b)
    if not is_nonnegative(b - 1):
        dividend, divisor = pr.where(divisor == 0, 0, dividend), pr.where(divisor == 0, 1, divisor)
    if not (is_nonnegative(a) and is_nonnegative(b)):
        dividend = dividend - pointwise("Mod", dividend, divisor)
    return internal.truncate_divide(dividend, divisor)


@form("iota")
def _(*, size: Size) -> Tensor:
    return node("Range", *(cast(bound, INT64) for bound in (0, size, 1)))
