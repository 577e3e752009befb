"""The loop IR: structured, explicitly vectorised code that is written with Python's operators.

A pure instruction is built once, in the outermost loop where its operands are known. That, and `Cell`s
that the emitter turns into SSA form, are why generated code needs no optimiser.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Type(NamedTuple):
    kind: str
    """`f` float, `i` signed, `u` unsigned, `b` boolean, `p` pointer."""
    bits: int
    lanes: int = 1

    @property
    def scalar(self) -> Type:
        return Type(self.kind, self.bits)

    def vector(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def like(self, kind: str, bits: int | None = None) -> Type:
        return Type(kind, bits or self.bits, self.lanes)


BIT, BYTE, I32, I64 = Type("b", 1), Type("u", 8), Type("i", 32), Type("i", 64)
F32, F64, POINTER = Type("f", 32), Type("f", 64), Type("p", 64)


@dataclass(slots=True, eq=False)
class Block:
    depth: int
    repeats: bool
    """A loop's body. Pure instructions move out of these, but not out of a branch."""
    statements: list[Any] = field(default_factory=list)
    known: dict[Hashable, Reg] = field(default_factory=dict)
    assigned: dict[Cell, None] = field(default_factory=dict)


class Instruction(NamedTuple):
    op: str
    result: Reg | None
    args: tuple[Reg, ...]
    detail: Any = None


class Loop(NamedTuple):
    """Runs `header`, leaves unless `condition` holds, runs `body`, and repeats."""

    header: Block
    condition: Reg
    body: Block


class Branch(NamedTuple):
    condition: Reg
    then: Block
    otherwise: Block
    rare: bool


def _operator(op: str) -> tuple[Callable[[Reg, Any], Reg], Callable[[Reg, Any], Reg]]:
    return (lambda a, b: a.function.binary(op, a, b)), (lambda b, a: b.function.binary(op, a, b))


class Reg:
    """A scalar or a vector. Scalars and Python numbers broadcast against vectors."""

    __slots__ = ("constant", "depth", "function", "type")

    def __init__(self, function: Function, type: Type, depth: int, constant: Any = None) -> None:
        self.function, self.type, self.depth, self.constant = function, type, depth, constant

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("shr")
    __lt__, __gt__ = _operator("lt")
    __le__, __ge__ = _operator("le")
    eq, ne = _operator("eq")[0], _operator("ne")[0]

    def __neg__(self) -> Reg:
        return self.function.pure("neg", self.type, self) if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("generated code branches with Function.when")

    def select(self, a: Any, b: Any) -> Reg:
        a, b = self.function.unify(a, b, lanes=self.type.lanes)
        if self.constant is not None:
            return a if self.constant else b
        return self.function.pure("select", a.type, self, a, b)

    def to(self, type: Type) -> Reg:
        """The same number in another type. A float saturates when it becomes an integer."""
        type = type.vector(self.type.lanes)
        return self if type == self.type else self.function.pure("convert", type, self)

    def bits_as(self, kind: str) -> Reg:
        if kind == self.type.kind:
            return self
        if self.constant is not None and kind in "iu" and self.type.kind in "iu":
            return self.function.constant(self.constant, self.type.like(kind))
        return self.function.pure("bitcast", self.type.like(kind), self)

    def splat(self, lanes: int) -> Reg:
        if self.type.lanes >= lanes:
            return self
        if self.constant is not None:
            return self.function.constant(self.constant, self.type.vector(lanes))
        return self.function.pure("splat", self.type.vector(lanes), self)

    def apply(self, intrinsic: str, *others: Any) -> Reg:
        """A function of same-typed operands that every back end has, such as `fma`, `sqrt` or `floor`."""
        args = self.function.unify(self, *others)
        return self.function.pure(intrinsic, args[0].type, *args)

    def shuffle(self, other: Reg, picks: Sequence[int]) -> Reg:
        return self.function.pure("shuffle", self.type.vector(len(picks)), self, other, detail=tuple(picks))

    def look_up(self, table: Sequence[float]) -> Reg:
        """One of 16 float32 numbers, by the low four bits of a 32-bit integer."""
        return self.function.pure("look_up", self.type.like("f"), self, detail=tuple(table))

    def across(self, combine: Callable[[Reg, Reg], Reg]) -> Reg:
        """The lanes combined into a scalar, half with half."""
        x = self
        while half := x.type.lanes // 2:
            x = combine(*(x.shuffle(x, range(start, start + half)) for start in (0, half)))
        return x

    def any(self) -> Reg:
        return self if self.type.lanes == 1 else self.function.pure("any", BIT, self)

    def at(self, index: Any, element: Type = I64) -> Reg:
        """The pointer, or the vector of pointers, `index` elements further on."""
        index = self.function.coerce(index, I64)
        if index.constant == 0:
            return self
        type = POINTER.vector(index.type.lanes)
        return self.function.pure("offset", type, self, index, detail=element.scalar)

    def load(self, type: Type = I64, mask: Reg | None = None, fixed: bool = False) -> Reg:
        """Masked-off lanes read as 0. `fixed` memory does not change while the function runs."""
        args = (self,) if mask is None else (self, mask)
        return (self.function.pure if fixed else self.function.effect)("load", type, *args)

    def store(self, value: Any, mask: Reg | None = None) -> None:
        value = self.function.coerce(value, I64)
        self.function.effect("store", None, *((self, value) if mask is None else (self, value, mask)))


class Cell:
    """A variable that loops and branches may change."""

    __slots__ = ("depth", "function", "type")

    def __init__(self, initial: Reg) -> None:
        self.function, self.type = initial.function, initial.type
        self.depth = len(self.function.open_blocks) - 1
        self.set(initial)

    def get(self) -> Reg:
        return self.function.effect("get", self.type, detail=self)

    def set(self, value: Any) -> None:
        value = self.function.coerce(value, self.type).splat(self.type.lanes)
        self.function.effect("set", None, value, detail=self)
        for block in self.function.open_blocks[self.depth + 1 :]:
            block.assigned[self] = None


_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "lt": int.__lt__,
    "le": int.__le__,
    "eq": int.__eq__,
    "ne": int.__ne__,
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "div": 1}
_COMPARISONS = frozenset({"lt", "le", "eq", "ne"})


class Function:
    """A function under construction. `quick` asks for a fast compile rather than for fast code."""

    def __init__(
        self, name: str, parameters: Sequence[Type], returns: Type | None = None, quick: bool = False
    ) -> None:
        self.name, self.returns, self.quick = name, returns, quick
        self.parameters = [Reg(self, type, 0) for type in parameters]
        self.body = Block(0, repeats=False)
        self.open_blocks = [self.body]
        self._constants: dict[Hashable, Reg] = {}

    def constant(self, number: Any, type: Type = I64) -> Reg:
        number = float(number) if type.kind == "f" else int(number)
        key = (repr(number), type)
        if key not in self._constants:
            self._constants[key] = Reg(self, type, 0, number)
        return self._constants[key]

    def lane_numbers(self, type: Type) -> Reg:
        return self.pure("lane_numbers", type) if type.lanes > 1 else self.constant(0, type)

    def lanes_below(self, count: Reg, lanes: int) -> Reg:
        """The mask of a vector's first `count` lanes."""
        limit = count.apply("min", lanes).apply("max", 0)
        return self.pure("first_lanes", BIT.vector(lanes), limit)

    def address_of(self, symbol: str | bytes) -> Reg:
        """A function or external object by name, or constant data."""
        return self.pure("address", POINTER, detail=symbol)

    def stack_array(self, element: Type, count: int) -> Reg:
        result = Reg(self, POINTER, 0)
        self.body.statements.insert(0, Instruction("allocate", result, (), element.bits // 8 * count))
        return result

    def coerce(self, value: Any, type: Type) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value, type)

    def unify(self, *values: Any, lanes: int = 1) -> list[Reg]:
        """Operands of one type, with as many lanes as the widest."""
        types = [value.type for value in values if isinstance(value, Reg)] or [I64]
        type = types[0].vector(max(lanes, *(type.lanes for type in types)))
        return [v.splat(type.lanes) if isinstance(v, Reg) else self.constant(v, type) for v in values]

    def binary(self, op: str, a: Any, b: Any) -> Reg:
        if not (isinstance(a, Reg) and isinstance(b, Reg) and a.type == b.type):
            a, b = self.unify(a, b)
            assert a.type == b.type, f"{op} of {a.type} and {b.type}"
        type = a.type.like("b", 1) if op in _COMPARISONS else a.type
        if a.type == I64:
            if a.constant is not None and b.constant is not None and op in _FOLDS:
                return self.constant(_FOLDS[op](a.constant, b.constant), type)
            if b.constant == _RIGHT_IDENTITIES.get(op, "none"):
                return a
            if op in ("add", "mul") and a.constant == _RIGHT_IDENTITIES[op]:
                return b
        return self.pure(op, type, a, b)

    def pure(self, op: str, type: Type, *args: Reg, detail: Any = None) -> Reg:
        key = (op, type, args, detail)
        blocks = self.open_blocks
        for block in blocks:
            if (known := block.known.get(key)) is not None:
                return known
        depth, needed = len(blocks) - 1, max([arg.depth for arg in args], default=0)
        while depth > needed and blocks[depth].repeats:
            depth -= 1
        result = blocks[depth].known[key] = Reg(self, type, depth)
        blocks[depth].statements.append(Instruction(op, result, args, detail))
        return result

    def effect(self, op: str, type: Type | None, *args: Reg, detail: Any = None) -> Any:
        block = self.open_blocks[-1]
        result = Reg(self, type, block.depth) if type else None
        block.statements.append(Instruction(op, result, args, detail))
        return result

    def call(self, callee: str | Reg, *args: Any, returns: Type | None = None) -> Any:
        regs = [self.coerce(arg, I64) for arg in args]
        if isinstance(callee, str):
            return self.effect("call", returns, *regs, detail=callee)
        return self.effect("call_pointer", returns, callee, *regs)

    def leave(self, value: Any = None) -> None:
        self.effect("return", None, *([self.coerce(value, self.returns)] if self.returns else []))

    def cell(self, initial: Any, type: Type = I64) -> Cell:
        return Cell(self.coerce(initial, type))

    @contextmanager
    def _block(self, repeats: bool) -> Iterator[Block]:
        self.open_blocks.append(Block(len(self.open_blocks), repeats))
        yield self.open_blocks[-1]
        self.open_blocks.pop()

    @contextmanager
    def loop_while(self, condition: Callable[[], Reg]) -> Iterator[None]:
        with self._block(repeats=True) as header:
            goes_on = condition()
        with self._block(repeats=True) as body:
            yield
        self.open_blocks[-1].statements.append(Loop(header, goes_on, body))

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Reg]:
        """`for index in range(start, stop, step)`, for a positive step."""
        start, stop, step = self.unify(start, stop, step)
        is_known = None not in (start.constant, stop.constant, step.constant)
        if is_known and 0 < stop.constant - start.constant <= step.constant:
            yield start
            return
        counter = self.cell(start)
        with self.loop_while(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    @contextmanager
    def when(self, condition: Reg, rare: bool = False) -> Iterator[None]:
        with self._block(repeats=False) as then:
            yield
        self.open_blocks[-1].statements.append(Branch(condition, then, Block(then.depth, False), rare))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly follows a `when`."""
        branch = self.open_blocks[-1].statements.pop()
        with self._block(repeats=False) as otherwise:
            yield
        self.open_blocks[-1].statements.append(branch._replace(otherwise=otherwise))


class Module:
    """Functions by name. A routine that many kernels call is defined by the first that asks for it."""

    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}

    def define(
        self, name: str, parameters: Sequence[Type], returns: Type | None = None, quick: bool = False
    ) -> Function:
        self.functions[name] = Function(name, parameters, returns, quick)
        return self.functions[name]

    def fresh_name(self, stem: str) -> str:
        return f"{stem}_{len(self.functions)}"
