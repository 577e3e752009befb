"""The traced tensor, and how Python and NumPy values become one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, TraceError
from primir.ir import Attrs, Graph, OpDef, TensorType, Value, current_builder, definition, to_dtype, user_line
from primir.ir.types import BOOL, FLOAT64, INT64, is_float
from primir.ops.dim import Dim, to_dim
from primir.ops.registry import exports, operators
from primir.shape import Expr, Shape, Size

# Filled by the modules that implement indexing and NumPy's protocols, which build on this one.
hooks: dict[str, Callable[..., Any]] = {}
methods: dict[str, Callable[..., Any]] = {}


def _binary(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return (lambda x, y: exports["pr"][name](x, y)), (lambda y, x: exports["pr"][name](x, y))


def _unary(name: str) -> Callable[..., Tensor]:
    return lambda x: exports["pr"][name](x)


def _needs_value(use: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(f"{user_line()}: a traced {self.type} has no value yet, so {use}; {remedy}")

    return refuse


def _as_number(convert: Callable[..., Any], refuse: Callable[..., NoReturn]) -> Callable[..., Any]:
    """Arithmetic on sizes alone has a value already."""

    def read(self: Tensor, *args: Any) -> Any:
        number = hooks["number"](self)
        return refuse(self) if number is None else convert(number, *args)

    return read


_no_branch = _needs_value("Python cannot branch on it", "use pr.cond, pr.while_loop or pr.where")
_no_number = _needs_value(
    "it cannot become a Python number or index a plain array or list",
    "use pr.* functions on it (pr.take for table[index]), or name the argument in static_argnames",
)


class Tensor:
    """Stands for an array while a function is traced. A `weak` one came from a Python number."""

    __slots__ = ("value", "weak")
    __array_priority__ = 1000

    def __init__(self, value: Value, weak: bool = False) -> None:
        self.value, self.weak = value, weak

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def sizes(self) -> Shape:
        """The shape for rules: symbolic sizes compare by form, and never add a guard."""
        return self.type.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(to_dim, self.type.shape))

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Any:
        return to_dim(self.type.numel)

    @property
    def T(self) -> Tensor:
        return operators["permute_dims"](self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return exports["pr"]["matrix_transpose"](self)

    @property
    def at(self) -> Any:
        return exports["pr"]["at"](self)

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide")
    __mod__, __rmod__ = _binary("remainder")
    __pow__, __rpow__ = _binary("pow")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift")
    __lt__, __gt__ = _binary("less")
    __le__, __ge__ = _binary("less_equal")
    __eq__: Any = _binary("equal")[0]
    __ne__: Any = _binary("not_equal")[0]
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("bitwise_invert")
    __hash__ = None  # type: ignore[assignment]

    __bool__ = _as_number(bool, _no_branch)
    __index__ = _as_number(operator.index, _no_number)
    __int__, __float__ = _as_number(int, _no_number), _as_number(float, _no_number)
    __round__ = _as_number(round, _no_number)
    item = tolist = _as_number(lambda number: number, _no_number)
    __array__ = _needs_value(
        "it cannot become a NumPy array", "use pr.take for table[index], and pr.stack for np.array([a, b])"
    )
    __setitem__ = _needs_value("it cannot change in place", "use x = x.at[index].set(value)")

    def __pos__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self  # It never changes.

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("a scalar has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return hooks["getitem"](self, index)

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return hooks["ufunc"](*args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return hooks["function"](function, args, kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return __import__("primir")

    def __getattr__(self, name: str) -> Any:
        if name not in methods:
            raise AttributeError(f"a traced tensor has no attribute {name!r}")
        return methods[name].__get__(self)

    def __repr__(self) -> str:
        return f"Tensor({self.type})"

    def __format__(self, spec: str) -> str:
        return self._formatted(spec) if spec else repr(self)

    _formatted = _as_number(format, _needs_value("it cannot be formatted", "return it, and print it outside"))


class Zero(Tensor):
    """A tangent that is known to be zero. Arithmetic skips it; anything else makes real zeros."""

    __slots__ = ("_type",)

    def __init__(self, type: TensorType) -> None:
        self._type, self.weak = type, False

    @property
    def type(self) -> TensorType:
        return self._type

    @property
    def value(self) -> Value:  # type: ignore[override]
        return filled(self._type, 0).value

    def __add__(self, other: Tensor) -> Tensor:
        return other

    def __sub__(self, other: Tensor) -> Tensor:
        return -other

    def __mul__(self, other: Any) -> Tensor:
        return self

    def __neg__(self) -> Tensor:
        return self

    __radd__ = __rsub__ = __add__  # type: ignore[assignment]
    __rmul__ = __truediv__ = __mul__


def is_weak(x: Any) -> bool:
    return x.weak if isinstance(x, Tensor) else type(x) in (bool, int, float, Dim, Expr)


def weak_dtype(number: Any) -> np.dtype:
    return FLOAT64 if type(number) is float else BOOL if type(number) is bool else INT64


def as_tensor(x: Any) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if is_weak(x):
        return Tensor(scalar(x, weak_dtype(x)).value, weak=True)
    if isinstance(x, list | tuple) and is_traced(x):
        return exports["pr"]["stack"]([as_tensor(item) for item in x])
    array = to_array(x)
    builder = current_builder()
    # Arrays that user code captures are weights, so that new contents need no new code.
    if array.ndim and builder.captured is not None and not isinstance(x, list | tuple | range):
        return Tensor(builder.weight(builder.captured(array)))
    return constant(array)


def to_array(x: Any) -> np.ndarray:
    """`x` as a NumPy array of one of our dtypes."""
    if type(x) is not np.ndarray and isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise ArgumentTypeError("masked arrays are not supported; pass the filled data and the mask")
    foreign = not isinstance(x, np.ndarray) and hasattr(x, "__dlpack__")
    try:
        array = np.from_dlpack(x) if foreign else np.asarray(x)
    except ValueError as error:
        raise ArgumentError(f"this {type(x).__name__} is not an array: {error}") from None
    if array.dtype.kind in "OUS":
        raise ArgumentTypeError(f"expected an array or a number, not {type(x).__name__}")
    return array.astype(to_dtype(array.dtype), copy=False)


def emit(
    op: OpDef, operands: Sequence[Tensor], attrs: Attrs, regions: tuple[Graph, ...] = ()
) -> list[Tensor]:
    """The op exactly as it is given: nothing is promoted, broadcast or normalised."""
    return list(map(Tensor, current_builder().emit(op, [x.value for x in operands], attrs, regions)))


def constant(array: np.ndarray, dtype: np.dtype | None = None) -> Tensor:
    """A literal with the contents of `array`. An array of objects may hold symbolic sizes."""
    type = TensorType(array.shape, dtype or array.dtype)
    values = tuple((array.astype(FLOAT64) if is_float(array.dtype) else array).ravel().tolist())
    attrs = Attrs(values=values, type=type)
    return Tensor(current_builder().emit(definition("constant"), (), attrs)[0])


def scalar(number: Any, dtype: np.dtype) -> Tensor:
    if isinstance(number, Dim | Expr):
        return constant(np.array(number.size if isinstance(number, Dim) else number, object), dtype)
    try:
        with np.errstate(over="ignore"):
            return constant(np.array(number, dtype))
    except OverflowError:
        raise ArgumentError(f"{user_line()}: the number {number} does not fit in {dtype}") from None


def filled(type: TensorType, number: Size | float) -> Tensor:
    return operators["broadcast_to"].bind(scalar(number, type.dtype), shape=type.shape)


def is_traced(x: Any) -> bool:
    return any(map(is_traced, x)) if isinstance(x, list | tuple) else isinstance(x, Tensor | Dim | Expr)
