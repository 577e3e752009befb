"""`custom_jvp` and `custom_vjp`: functions with a derivative of the user's own, with JAX's interface.

A call becomes a `call` op whose rule runs the user's Python when the op is differentiated, and no sooner,
since a rule may call the function itself. Each rule gives the other mode by transposition.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any, TypeVar

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, TraceError, UnsupportedError
from primir.frontend.derivatives import matching
from primir.frontend.nests import Tree, flatten, spread_prefix
from primir.frontend.tracing import Traced, eager, frozen_copy, tensor_leaves, trace_inner
from primir.ir import Builder, Value, current_builder, user_line
from primir.ops import Tensor, Zero
from primir.ops.core.control import call
from primir.ops.core.elementwise import stop_gradient
from primir.ops.promotion import cast
from primir.transforms.forward import Tangents, or_zeros
from primir.transforms.regions import select, spread
from primir.transforms.reverse import Backward, pullback

__all__ = ["custom_jvp", "custom_vjp"]

T = TypeVar("T")
_NO_ARGUMENTS = flatten(())[1]

# A rule for a linear function applies that function to the tangent. Transposing that call by the rule
# again would never end, so while this is set a custom JVP gives way to the function's own code.
_transposing = ContextVar("transposing", default=False)


def _while_transposing(flag: bool, function: Callable[..., T], *args: Any) -> T:
    token = _transposing.set(flag)
    try:
        return function(*args)
    finally:
        _transposing.reset(token)


def _variables(*functions: Any) -> list[tuple[CellType, Any]]:
    """The variables that the functions close over, themselves or through others, with their values."""
    found: dict[int, tuple[CellType, Any]] = {}
    pending = list(functions)
    for function in pending:
        for cell in (function.__closure__ or ()) if isinstance(function, FunctionType) else ():
            with suppress(ValueError):  # The variable has no value yet.
                if id(cell) not in found:
                    found[id(cell)] = cell, cell.cell_contents
                    pending.append(cell.cell_contents)
    return list(found.values())


@contextmanager
def _as_they_were(variables: Sequence[tuple[CellType, Any]]) -> Iterator[None]:
    """A rule runs after the code around its call has moved on, perhaps to the next turn of a loop."""
    changed = []
    for cell, value in variables:
        with suppress(ValueError):
            if cell.cell_contents is not value:
                changed.append((cell, cell.cell_contents))
                cell.cell_contents = value
    try:
        yield
    finally:
        for cell, value in changed:
            cell.cell_contents = value


class _Closure(Builder):
    """Traces user code, and notes the outer values that it reads. `aliases` stand in for some of them."""

    def __init__(self, name: str, aliases: Mapping[Value, Value]) -> None:
        super().__init__(current_builder())
        self.name, self.aliases = name, aliases
        self.read: dict[Value, Value] = {}

    def localize(self, value: Value) -> Value:
        try:
            self.read[value] = super().localize(self.aliases.get(value, value))
        except TraceError:
            raise TraceError(
                f"{user_line()}: the derivative rule of {self.name} closes over a traced value of a function "
                f"that has returned; pass the value to {self.name} as an argument"
            ) from None
        return self.read[value]


@dataclass(frozen=True, eq=False, repr=False)
class _Rule:
    """One call of a custom function. Its operands are the arguments' leaves, then what it closes over."""

    name: str
    function: Callable[..., Any]
    """The function, of its differentiable arguments alone. So are the `rules`."""
    rules: tuple[Callable[..., Any], ...]
    tree: Tree
    weak: list[bool]
    closure: dict[Value, int]
    """Which operand each traced value became that the function closes over."""
    variables: list[tuple[CellType, Any]]

    def trace(
        self, function: Callable[..., Any], operands: list[Tensor], like: Sequence[Tensor] = ()
    ) -> Traced:
        """Traces `function(arguments, *inputs)`, for inputs typed `like` these."""
        arguments = self.tree.unflatten([Tensor(x.value, weak) for x, weak in zip(operands, self.weak)])
        builder = _Closure(self.name, {value: operands[i].value for value, i in self.closure.items()})
        tree = flatten(tuple(like))[1]
        applied = functools.partial(function, arguments)
        with _as_they_were(self.variables):
            return _while_transposing(False, trace_inner, applied, tree, like, builder)

    def primal(self, operands: list[Tensor]) -> Traced:
        return self.trace(lambda arguments: self.function(*arguments), operands)

    def checked(self, results: Any, primal: Traced, what: str) -> list[Tensor]:
        source = f"{what} from the rule of {self.name}"
        return matching(results, primal.tree, primal.graph.output_types, source)

    def require_arguments_only(self, active: Sequence[bool]) -> None:
        if any(active[len(self.weak) :]):
            raise UnsupportedError(
                f"{user_line()}: {self.name} has a custom derivative, so it cannot be differentiated by a "
                "value that it closes over; pass that value as an argument"
            )


def _transpose(linear: Traced, zeros: list[Tensor]) -> tuple[list[Tensor], Backward]:
    """Emits a function that is linear in its inputs, and gives its results and its transpose."""
    active = [True] * len(zeros) + [False] * len(linear.captured)
    results, backward = _while_transposing(True, pullback, linear.graph, zeros + linear.captured, active)
    return results, lambda seeds: _while_transposing(True, backward, seeds)[: len(zeros)]


class _JvpRule(_Rule):
    def _traced(self, operands: list[Tensor], active: list[bool]) -> tuple[Traced, list[Tensor]]:
        """The results and their tangents as a function of the active tangents, and zeros for those."""
        self.require_arguments_only(active)
        primal, zeros = self.primal(operands), or_zeros([None] * sum(active), select(operands, active))

        def jvp(arguments: Any, *given: Tensor) -> list[Tensor]:
            tangents = zip(or_zeros(spread(given, active), operands), self.weak)
            pair = self.rules[0](arguments, self.tree.unflatten([Tensor(x.value, w) for x, w in tangents]))
            results, slopes = _pair(pair, f"the JVP of {self.name}", "(result, tangent)")
            return self.checked(results, primal, "the result") + self.checked(slopes, primal, "the tangent")

        return self.trace(jvp, operands, zeros), zeros

    def pushforward(self, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
        jvp, _ = self._traced(operands, [dx is not None for dx in tangents])
        both = jvp([dx for dx in tangents if dx is not None])
        return both[: len(both) // 2], list(both[len(both) // 2 :])

    def pullback(self, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
        if _transposing.get():
            return self._pullback_of_code(operands, wanted)
        both, transpose = _transpose(*self._traced(operands, wanted))
        count = len(both) // 2
        return both[:count], lambda cotangents: spread(transpose([None] * count + cotangents), wanted)

    def _pullback_of_code(self, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
        self.require_arguments_only(wanted)
        chosen = select(operands, wanted)

        def function(arguments: Any, *given: Tensor) -> Any:
            leaves = zip(flatten(arguments)[0], spread(given, wanted))
            return self.function(*self.tree.unflatten([x if new is None else new for x, new in leaves]))

        results, transpose = _transpose(self.trace(function, operands, chosen), chosen)
        return results, lambda cotangents: spread(transpose(cotangents), wanted)

    def __repr__(self) -> str:
        return f"custom_jvp({self.name})"


class _VjpRule(_Rule):
    def _traced(
        self, operands: list[Tensor], active: list[bool]
    ) -> tuple[list[Tensor], Callable[[], Traced]]:
        """Emits the forward rule. Gives its results, and a way to trace the backward rule."""
        self.require_arguments_only(active)
        primal, (forward, backward) = self.primal(operands), self.rules
        leaves: list[Any] = []
        tree = _NO_ARGUMENTS

        def remember(arguments: Any) -> list[Tensor]:
            nonlocal leaves, tree
            source = f"the forward rule of {self.name}"
            results, residuals = _pair(forward(*arguments), source, "(result, residuals)")
            leaves, tree = flatten(residuals)
            return self.checked(results, primal, "the result") + [x for x in leaves if isinstance(x, Tensor)]

        outputs = self.trace(remember, operands)([])
        results, kept = outputs[: len(primal.weak)], iter(outputs[len(primal.weak) :])
        residuals = tree.unflatten([next(kept) if isinstance(x, Tensor) else x for x in leaves])

        def vjp(arguments: Any, *cotangents: Tensor) -> list[Tensor]:
            gradients = backward(residuals, primal.tree.unflatten(cotangents))
            if not isinstance(gradients, tuple | list) or len(gradients) != len(arguments):
                raise ArgumentTypeError(
                    f"{user_line()}: the backward rule of {self.name} must return a tuple with one gradient "
                    f"for each of its {len(arguments)} arguments, not {gradients!r}"
                )
            found = spread_prefix(tuple(gradients), arguments, f"the gradients of {self.name}")
            return [self._gradient(*pair) for pair in select(list(zip(found, flatten(arguments)[0])), active)]

        return results, lambda: self.trace(vjp, operands, results)

    def _gradient(self, ct: Any, x: Tensor) -> Tensor:
        if ct is None:
            return Zero(x.type)
        what = f"a gradient from the rule of {self.name}"
        return matching(cast(ct, x.dtype) if x.weak else ct, flatten(x)[1], [x.type], what)[0]

    def pushforward(self, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
        results, vjp = self._traced(operands, [dx is not None for dx in tangents])
        _, transpose = _transpose(vjp(), or_zeros([None] * len(results), results))
        return results, transpose([dx for dx in tangents if dx is not None])

    def pullback(self, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
        results, vjp = self._traced(operands, wanted)
        return results, lambda cotangents: spread(vjp()(or_zeros(cotangents, results)), wanted)

    def __repr__(self) -> str:
        return f"custom_vjp({self.name})"


def _pair(value: Any, who: str, form: str) -> Sequence[Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentTypeError(f"{user_line()}: {who} must return a pair {form}, not {value!r}")
    return value


def _without_gradient(argument: Any) -> Any:
    leaves, tree = flatten(argument)
    if not any(isinstance(x, Tensor | np.ndarray) for x in leaves):
        return argument
    # The rules read an array later, by when its owner may have changed it.
    leaves = [frozen_copy(x) if isinstance(x, np.ndarray) else x for x in leaves]
    return tree.unflatten([stop_gradient(x) if isinstance(x, Tensor) else x for x in leaves])


class _CustomFunction:
    __name__: str
    _rule_type: type[_JvpRule | _VjpRule]

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.function, self.nondiff_argnums = function, tuple(nondiff_argnums)
        self.rules: tuple[Callable[..., Any], ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return eager(self._emit, calls_user_code=True)(self._positional(args, kwargs))

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = inspect.signature(self.function).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{user_line()}: {self.__name__}: {error}") from None
        bound.apply_defaults()
        if bound.kwargs:
            raise ArgumentTypeError(f"{user_line()}: {self.__name__} cannot have keyword-only arguments")
        if not set(self.nondiff_argnums) <= set(range(len(bound.args))):
            raise ArgumentError(
                f"{user_line()}: nondiff_argnums is {self.nondiff_argnums}, but {self.__name__} "
                f"has {len(bound.args)} arguments"
            )
        return bound.args

    def _emit(self, args: tuple[Any, ...]) -> Any:
        if not self.rules:
            remedy = type(self).__name__.replace("custom_", "def")
            raise ArgumentError(f"{user_line()}: {self.__name__} has no rule yet; give one with {remedy}")
        fixed = {i: _without_gradient(args[i]) for i in sorted(self.nondiff_argnums)}
        inputs, tree = tensor_leaves(tuple(arg for i, arg in enumerate(args) if i not in fixed))

        def in_place(function: Callable[..., Any], *given: Any) -> Any:
            remaining = iter(given)
            return function(*(fixed[i] if i in fixed else next(remaining) for i in range(len(args))))

        builder = _Closure(self.__name__, {})
        # A rule may read these even where the function does not.
        for x in flatten(fixed)[0]:
            if isinstance(x, Tensor):
                builder.localize(x.value)
        function = functools.partial(in_place, self.function)
        traced = trace_inner(function, tree, inputs, builder)
        positions = {value: position for position, value in enumerate(traced.graph.inputs)}
        closure = {
            outer: positions[v] for outer, v in builder.read.items() if v is not outer and v in positions
        }
        # A forward rule takes the arguments as the function does. The others take the fixed ones first.
        rules = (
            *(functools.partial(in_place, rule) for rule in self.rules[:-1]),
            functools.partial(self.rules[-1], *fixed.values()),
        )
        weak, variables = [x.weak for x in inputs], _variables(self.function, *self.rules)
        rule = self._rule_type(self.__name__, function, rules, tree, weak, closure, variables)
        results = call.bind(*inputs, *traced.captured, regions=(traced.graph,), rule=rule)
        return traced.tree.unflatten(Tensor(y.value, flag) for y, flag in zip(results, traced.weak))


class custom_jvp(_CustomFunction):
    """A function whose derivatives, in both modes and to any order, come from the rule given to `defjvp`."""

    _rule_type = _JvpRule

    def defjvp(self, jvp: Callable[..., T]) -> Callable[..., T]:
        """`jvp(*nondiff_args, primals, tangents) -> (result, tangent)`, linear in the tangents."""
        self.rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """For each argument, None or `jvp(tangent, result, *primals) -> its share of the tangent`."""
        if self.nondiff_argnums:
            raise ArgumentError(f"{user_line()}: with nondiff_argnums, use defjvp instead of defjvps")

        def jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            result = self(*primals)
            leaves, tree = tensor_leaves(result)
            total: list[Tensor] = [Zero(y.type) for y in leaves]
            for rule, tangent in zip(jvps, tangents):
                if rule is not None:
                    share = tensor_leaves(rule(tangent, result, *primals))[0]
                    total = [a + b for a, b in zip(total, share, strict=True)]
            return result, tree.unflatten(total)

        self.defjvp(jvp)


class custom_vjp(_CustomFunction):
    """A function whose gradient comes from the rules given to `defvjp`. Forward mode transposes them."""

    _rule_type = _VjpRule

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args) -> (result, kept)` and `backward(*nondiff_args, kept, cotangent) -> gradients`."""
        self.rules = (forward, backward)
