"""One element, or one vector of them: how each dtype is held, and how each element-wise primitive lowers.

In registers a boolean is one bit, and a 16-bit float is a float32 that has been rounded to it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np

from primir.ir import Op, is_float
from primir.ir.types import BFLOAT16, BOOL, FLOAT16, HALF_DTYPES
from primir.kernels import maths
from primir.kernels.loop_ir import BIT, BYTE, F32, F64, Cell, Reg, Type
from primir.ops.core import elementwise


class Checks(Protocol):
    def fail_where(self, condition: Reg, op: Op) -> None: ...


@cache
def stored_type(dtype: np.dtype) -> Type:
    return BYTE if dtype == BOOL else Type("u" if dtype == BFLOAT16 else dtype.kind, dtype.itemsize * 8)


@cache
def register_type(dtype: np.dtype) -> Type:
    return BIT if dtype == BOOL else F32 if dtype in HALF_DTYPES else stored_type(dtype)


def from_stored(x: Reg, dtype: np.dtype) -> Reg:
    if dtype == BFLOAT16:
        return (x.to(Type("u", 32)) << 16).bits_as("f")
    return x.ne(0) if dtype == BOOL else x.to(register_type(dtype))


def to_stored(x: Reg, dtype: np.dtype) -> Reg:
    if dtype == BFLOAT16:
        bits = x.bits_as("u")
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return x.ne(x).select(0x7FC0, nearest_even).to(stored_type(dtype))
    return x.to(stored_type(dtype))


def convert(x: Reg, dtype: np.dtype) -> Reg:
    if dtype == BOOL:
        return x.ne(0)
    if dtype == FLOAT16 and x.type.bits == 64 and x.type.kind == "f":
        x = _narrow_to_odd(x)
    x = x.to(register_type(dtype))
    return from_stored(to_stored(x, dtype), dtype) if dtype in HALF_DTYPES else x


def _narrow_to_odd(x: Reg) -> Reg:
    """A float32 whose last bit records inexactness, so that rounding it again is like rounding once."""
    dropped = (1 << 29) - 1
    bits = x.bits_as("u")
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).bits_as("f").to(F32)


def lower_elementwise(op: Op, operands: list[Reg], checks: Checks) -> Reg:
    rule = op.definition.rules["lowering"]
    result = rule(op, checks, *operands) if op.has("may_fail") or op.name == "bitcast" else rule(*operands)
    return (
        convert(result, op.result.dtype) if op.result.dtype in HALF_DTYPES or op.name == "astype" else result
    )


def add(a: Reg, b: Reg) -> Reg:
    return a | b if a.type.kind == "b" else a + b


def multiply(a: Reg, b: Reg) -> Reg:
    return a & b if a.type.kind == "b" else a * b


def maximum(a: Reg, b: Reg) -> Reg:
    return _keep_nan(a, (a > b).select(a, b))


def minimum(a: Reg, b: Reg) -> Reg:
    return _keep_nan(a, (a < b).select(a, b))


def _keep_nan(a: Reg, result: Reg) -> Reg:
    return a.ne(a).select(a, result) if a.type.kind == "f" else result


COMBINE: dict[str, Callable[[Reg, Reg], Reg]] = {
    "sum": add,
    "add": add,
    "prod": multiply,
    "max": maximum,
    "min": minimum,
}


def identity_of(reduction: str, dtype: np.dtype) -> Any:
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if is_float(dtype):
        return -np.inf if reduction == "max" else np.inf
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if reduction == "max" else high


def _abs(x: Reg) -> Reg:
    return x.apply("abs") if x.type.kind == "f" else (x < 0).select(-x, x) if x.type.kind == "i" else x


def _shift_left(x: Reg, count: Reg) -> Reg:
    return (count.bits_as("u") < x.type.bits).select(x << count, 0)


def _shift_right(x: Reg, count: Reg) -> Reg:
    beyond = x >> (x.type.bits - 1) if x.type.kind == "i" else 0
    return (count.bits_as("u") < x.type.bits).select(x >> count, beyond)


def _truncate_divide(op: Op, checks: Checks, a: Reg, b: Reg) -> Reg:
    if b.constant is not None and b.constant > 0:
        return a / b
    checks.fail_where(b.eq(0), op)
    if a.type.kind == "u":
        return _quotient(a, b.eq(0).select(1, b))
    # The most negative integer divided by -1 would trap.
    return b.eq(-1).select(-a, _quotient(a, (b.eq(0) | b.eq(-1)).select(1, b)))


def _quotient(a: Reg, b: Reg) -> Reg:
    """Vectors have no integer division. Up to 32 bits, a float64 quotient truncates to the exact one."""
    a, b = a.function.unify(a, b)
    return (a.to(F64) / b.to(F64)).to(a.type) if a.type.lanes > 1 and a.type.bits <= 32 else a / b


def _pow(op: Op, checks: Checks, x: Reg, y: Reg) -> Reg:
    if x.type.kind == "f":
        return maths.pow(x, y)
    checks.fail_where(y < 0, op)
    result, base, bits = map(Cell, x.function.unify(1, x, y))
    with x.function.loop_while(lambda: (bits.get() > 0).any()):
        result.set((bits.get() & 1).ne(0).select(result.get() * base.get(), result.get()))
        base.set(base.get() * base.get())
        bits.set(bits.get() >> 1)
    return result.get()


def _bitcast(op: Op, checks: Checks, x: Reg) -> Reg:
    stored = to_stored(x, op.operands[0].dtype).bits_as(stored_type(op.result.dtype).kind)
    return from_stored(stored, op.result.dtype)


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda x, *others: x.apply(name, *others)


_LOWERINGS: dict[str, Callable[..., Reg]] = {
    **{name: _intrinsic(name) for name in ("fma", "sqrt", "floor", "ceil", "trunc", "round")},
    **{
        name: getattr(maths, name)
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "atan2")
    },
    "add": add,
    "subtract": operator.sub,
    "multiply": multiply,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": _abs,
    "maximum": maximum,
    "minimum": minimum,
    "truncate_divide": _truncate_divide,
    "fmod": maths.fmod,
    "pow": _pow,
    "equal": Reg.eq,
    "not_equal": Reg.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": _shift_left,
    "bitwise_right_shift": _shift_right,
    "where": Reg.select,
    "astype": lambda x: x,
    "bitcast": _bitcast,
    "stop_gradient": lambda x: x,
}
for _name, _rule in _LOWERINGS.items():
    getattr(elementwise.ops, _name).definition.attach("lowering", _rule)

# Roughly the instructions per vector, for cost models.
_COSTS = {"divide": 5, "sqrt": 6, "truncate_divide": 40, "fmod": 400, "pow": 90, "atan2": 30}
_COSTS |= dict.fromkeys(("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf"), 20)


def cost_of(op: Op) -> int:
    return _COSTS.get(op.definition.name, 1)
