"""PyTorch's symbolic numbers, which are SymPy expressions, as primir's sizes and scalars."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, has_free_unbacked_symbols

from primir.errors import UnsupportedError
from primir.frontend.importing.library import pr
from primir.ir import TensorType
from primir.ir.types import FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.dim import Dim, Example, to_dim, to_size
from primir.ops.library.creation import as_size
from primir.ops.promotion import cast
from primir.shape import Relation, Shape, Size, max_size, min_size, substitute, symbol
from primir.torch.tensors import Order, dense_order, numpy_dtype

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _folded(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: reduce(combine, terms)


def _extreme(of_sizes: Callable[[Size, Size], Size], of_scalars: Callable[..., Tensor]) -> Callable[..., Any]:
    def combine(a: Any, b: Any) -> Any:
        if isinstance(a, int | Dim) and isinstance(b, int | Dim):
            return to_dim(of_sizes(to_size(a), to_size(b)))
        return of_scalars(a, b)

    return _folded(combine)


def _rounded(how: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    return lambda x: Tensor(cast(how(x), INT64).value, weak=True)


# By the name of the expression's class. A comparison of sizes is decided for this call, under a guard.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    "Max": _extreme(max_size, pr.maximum),
    "Min": _extreme(min_size, pr.minimum),
    "Abs": abs,
    "ToFloat": lambda x: Tensor(cast(x, FLOAT64).value, weak=True),
    "TruncToInt": _rounded(pr.trunc),
    "FloorToInt": _rounded(pr.floor),
    "CeilToInt": _rounded(pr.ceil),
    "RoundToInt": _rounded(pr.round),
    **{f"OpaqueUnaryFn_{name}": getattr(pr, name) for name in ("sqrt", "exp", "log", "log2", "sin", "cos")},
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "Not": operator.not_,
    "BooleanTrue": lambda: True,
    "BooleanFalse": lambda: False,
}


class _Environment(ShapeEnv):
    takes_sizes_to_differ = False

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        if self.takes_sizes_to_differ and isinstance(expression := sym_node.expr, sympy.Eq | sympy.Ne):
            return isinstance(expression, sympy.Ne)
        return super().evaluate_sym_node(sym_node, *args, **kwargs)


class Symbols:
    """The symbols of one capture: sizes of the inputs, and numbers that were read from tensors."""

    def __init__(self) -> None:
        self.environment = _Environment()
        self.hints: dict[str, int] = {}
        self.example = Example(self.hints)
        self._known: dict[sympy.Basic, Any] = {}
        self._sizes: dict[str, sympy.Symbol] = {}

    def new_size(self, name: str, hint: int) -> Any:
        source = ConstantSource(name)
        variable = self.environment.create_symbol(
            hint, source, DimDynamic.DYNAMIC, do_not_specialize_zero_one=True
        )
        self._known[variable], self._sizes[name], self.hints[name] = Dim(symbol(name)), variable, hint
        return self.environment.create_symintnode(variable, hint=hint, source=source)

    def is_new(self, number: Any) -> bool:
        """Whether it is a symbol that PyTorch has just made for something that depends on data."""
        expression = number.node.expr if isinstance(number, SYMBOLIC) else None
        return isinstance(expression, sympy.Symbol) and expression not in self._known

    def define(self, number: Any, value: Any) -> None:
        self._known[number.node.expr] = value

    def number(self, number: Any) -> Any:
        """A Python number, a `Dim`, or a weak scalar tensor."""
        return self._evaluate(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def shape(self, sizes: Iterable[Any]) -> Shape:
        numbers = map(self.number, sizes)
        return tuple(as_size(n) if isinstance(n, Tensor) else to_size(n) for n in numbers)

    def type(self, tensor: torch.Tensor) -> TensorType:
        return TensorType(self.shape(tensor.shape), numpy_dtype(tensor.dtype))

    def decide_contiguity(self, tensor: torch.Tensor) -> None:
        """Has the tensor remember whether it is contiguous at every size.

        Later, PyTorch would answer for this call's sizes, and hold all calls to the same sizes being 1.
        """
        if self.hints and not has_free_unbacked_symbols(tensor):
            self.environment.takes_sizes_to_differ = True
            tensor.is_contiguous()
            self.environment.takes_sizes_to_differ = False

    def order(self, shape: Iterable[Any], strides: Iterable[Any]) -> Order | None:
        """`dense_order`, in this call. A size that depends on data counts as 2."""
        return dense_order([self._hint(size) for size in shape], [self._hint(step) for step in strides])

    def _hint(self, size: Any) -> int:
        if isinstance(size, int):
            return size
        if (hint := size.node.hint) is not None:
            return hint
        expression = size.node.expr.xreplace(self.environment.backed_var_to_val)
        return int(expression.xreplace(dict.fromkeys(expression.free_symbols, sympy.Integer(2))))

    def _evaluate(self, expression: sympy.Basic) -> Any:
        if expression in self._known:
            return self._known[expression]
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if isinstance(expression, sympy.And | sympy.Or):
            return (all if isinstance(expression, sympy.And) else any)(map(self._evaluate, expression.args))
        if (function := _FUNCTIONS.get(type(expression).__name__)) is None:
            raise UnsupportedError(f"the symbolic number {expression} is not supported")
        value = function(*map(self._evaluate, expression.args))
        if isinstance(value, Dim):
            self._known[expression] = value
        return value

    def settle(self) -> tuple[dict[str, Size], list[Relation]]:
        """What the capture has assumed: the sizes that others determine, and relations among the rest."""
        for guard in self.environment.guards:
            bool(self._evaluate(guard.expr))
        solved: dict[str, Size] = {}
        for name, variable in self._sizes.items():
            if (replacement := self.environment.replace(variable)) != variable:
                value = to_size(self._evaluate(replacement))
                self.example.guards[Relation(symbol(name), "==", value)] = ""
                solved[name] = value
        for relation in self.example.guards:
            if relation.kind == "==" and _fixes_its_symbols(
                substitute(relation.left - relation.right, solved)
            ):
                names = relation.substitute(solved).symbols
                solved = {name: substitute(size, self._hints_of(names)) for name, size in solved.items()}
                solved |= self._hints_of(names)
        # PyTorch takes every symbolic size to be positive.
        return solved, [*self.example.guards, *(Relation(1, "<=", symbol(name)) for name in self._sizes)]

    def _hints_of(self, names: Iterable[str]) -> dict[str, Size]:
        return {name: self.hints[name] for name in names}


def _fixes_its_symbols(gap: Size) -> bool:
    """Whether `gap == 0` bounds every symbol in it, as when the widths of joined inputs must fit a layer."""
    if isinstance(gap, int) or any(atom.kind != "symbol" for atom in gap.atoms):
        return False
    return len({math.copysign(1, scale) for atoms, scale in gap.terms if atoms}) == 1
