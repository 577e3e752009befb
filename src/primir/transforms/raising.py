"""Recognises layer norm, RMS norm, GELU and attention where they are spelt out, and emits the composite.

Finite results change by rounding alone. GELU of -inf becomes 0 instead of NaN, and so does attention for a
query whose scores are all -inf. Attention passes a NaN score on, even where the spelt-out form zeroed it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import ml_dtypes

from primir.ir import Graph, Op, Value, is_float
from primir.ops.core.control import conform
from primir.ops.core.views import broadcast_to, permute_dims, reshape
from primir.ops.registry import operators
from primir.ops.tensor import Tensor
from primir.rewrite import Pattern, PatternSet
from primir.rewrite.patterns import fill_value
from primir.rewrite.sharing import TrackSharing

ATTENTION = "scaled_dot_product_attention"
RAISED = ("layer_norm", "rms_norm", "gelu", ATTENTION)

_rules = {name: PatternSet(Tensor, lambda tensor: tensor.value) for name in RAISED}
_shared: ContextVar[set[Value]] = ContextVar("shared")


def raise_composites(graph: Graph, names: Collection[str] = RAISED) -> Graph:
    """Raises the composites in `names`, except where something else reads a costly step of one."""
    rules = [_rules[name] for name in names]
    run = TrackSharing()
    run.rewriter = lambda op: next(filter(None, (rule(op) for rule in rules)), None)
    token = _shared.set(run.shared)
    try:
        return run(graph)
    finally:
        _shared.reset(token)


def _private(*steps: Tensor) -> bool:
    return _shared.get().isdisjoint(step.value for step in steps)


def _unrepeated(x: Tensor) -> Tensor:
    while spread := x.value.made_by("broadcast_to"):
        x = Tensor(spread.operands[0])
    return x


def _number(x: Tensor) -> float | None:
    number = fill_value(x.value)
    return number if isinstance(number, int | float) and math.isfinite(number) else None


def _near(x: Tensor, number: float) -> bool:
    """Whether `x` is filled with `number`, give or take the last bit of its dtype."""
    return math.isclose(_number(x) or 0, number, rel_tol=float(ml_dtypes.finfo(x.dtype).eps))


def _matcher(*sources: str) -> Callable[[Tensor], Iterator[dict[str, Any]]]:
    """Gives the names of each way in which a tensor is one of `sources`."""
    patterns = [Pattern(source, dict) for source in sources]

    def matches(x: Tensor) -> Iterator[dict[str, Any]]:
        for pattern in patterns if x.value.op else ():
            for found in pattern.matches(x.value.op):  # type: ignore[arg-type]
                yield {name: Tensor(v) if isinstance(v, Value) else v for name, v in found.items()}

    return matches


def _normalising(numerator: str, *variances: str) -> list[str]:
    roots = [f"add({variance}, eps)" for variance in variances]
    return [
        source
        for root in roots
        for source in (
            f"divide({numerator}, broadcast_to(r := sqrt({root})))",
            f"multiply({numerator}, broadcast_to(divide(1, r := sqrt({root}))))",
            f"multiply({numerator}, broadcast_to(r := pow({root}, -0.5)))",
        )
    ]


def _norm(name: str, x: Tensor, r: Tensor, eps: Tensor, axis: Sequence[int]) -> Tensor | None:
    first = x.ndim - len(axis)
    if sorted(axis) != list(range(first, x.ndim)) or not axis or _number(eps) is None or not _private(r):
        return None
    # `eps` may have broadcast the variance to more rows.
    rows = (*x.sizes[:first], *[1] * len(axis))
    return operators[name](x, x.sizes[first:], eps=_number(eps)) if r.sizes == rows else None


_CENTRED = "(d := subtract(x, broadcast_to(mean(x, axis=axis, keepdims=True))))"
_VARIANCES = (
    "mean(multiply(d, d), axis=axis, keepdims=True)",
    "var(x, axis=axis, correction=0, keepdims=True)",
)
_rules["layer_norm"].pattern(*_normalising(_CENTRED, *_VARIANCES))(
    lambda d, **names: _norm("layer_norm", **names)
)
_rules["rms_norm"].pattern(*_normalising("x", "mean(multiply(x, x), axis=axis, keepdims=True)"))(
    lambda **names: _norm("rms_norm", **names)
)


def _with_parameter(y: Tensor, parameter: Tensor, slot: str) -> Tensor | None:
    """The norm `y`, with `parameter` as its weight or bias."""
    op: Op = y.value.op  # type: ignore[assignment]
    shape, parameter = op.attrs["normalized_shape"], _unrepeated(parameter)
    if not _private(y) or parameter.sizes != (1,) * (parameter.ndim - len(shape)) + shape:
        return None
    given = dict(zip(("input", "weight"), map(Tensor, op.operands)))
    absent = op.attrs.get("absent", ())
    if slot not in absent or (op.name == "layer_norm" and "bias" not in absent):
        return None
    given[slot] = reshape(parameter, shape)
    return operators[op.name](**given, normalized_shape=shape, eps=op.attrs["eps"])


for _name in ("layer_norm", "rms_norm"):
    _rules[_name].pattern(f"multiply(y := {_name}(_), w)")(lambda y, w: _with_parameter(y, w, "weight"))
_rules["layer_norm"].pattern("add(y := layer_norm(_), b)", "add(y := layer_norm(_, _), b)")(
    lambda y, b: _with_parameter(y, b, "bias")
)


def _halved_products(gate: str) -> list[str]:
    """`x * (1 + gate) / 2`, in each order."""
    rise = f"add(gate := {gate}, 1)"
    sources = []
    for halved in ("multiply({}, 0.5)".format, "divide({}, 2)".format):
        sources.append(halved(f"multiply(x, {rise})"))
        sources.append(f"multiply({halved('x')}, {rise})")
        sources.append(f"multiply(x, {halved(rise)})")
    return [*sources, f"multiply(x, add(multiply(gate := {gate}, 0.5), 0.5))"]


@_rules["gelu"].pattern(*_halved_products("erf(divide(x, c))"))
def _(x: Tensor, c: Tensor, gate: Tensor) -> Tensor | None:
    return operators["gelu"](x) if _near(c, math.sqrt(2)) and _private(gate) else None


@_rules["gelu"].pattern(*_halved_products("erf(multiply(x, c))"))
def _(x: Tensor, c: Tensor, gate: Tensor) -> Tensor | None:
    return operators["gelu"](x) if _near(c, math.sqrt(0.5)) and _private(gate) else None


@_rules["gelu"].pattern(
    *_halved_products("tanh(multiply(add(x, multiply(multiply(multiply(x, x), x), cubic)), c))"),
    *_halved_products("tanh(multiply(multiply(x, c), add(multiply(multiply(x, cubic), x), 1)))"),
)
def _(x: Tensor, c: Tensor, cubic: Tensor, gate: Tensor) -> Tensor | None:
    fits = _near(c, math.sqrt(2 / math.pi)) and _near(cubic, 0.044715)
    return operators["gelu"](x, "tanh") if fits and _private(gate) else None


_softmax = _matcher(
    "(p := softmax(scores, axis=axis))",
    "(p := masked_softmax(scores, axis=axis))",
    "(p := where(not_equal(raw, raw), 0, raw := softmax(scores, axis=axis)))",
)
_added_mask = _matcher("add(scores, mask)")
_hiding_mask = _matcher("where(hidden, fill, scores)")
_showing_mask = _matcher("where(mask, scores, fill)")
_products = _matcher(
    "(product := matmul(q, k))",
    "multiply(product := matmul(q, k), factor)",
    "divide(product := matmul(q, k), divisor)",
)


def _masks(scores: Tensor) -> Iterator[tuple[Tensor, Callable[[], Tensor | None]]]:
    """Each way to read `scores` as other scores under a mask, which is built only if it is needed."""
    yield scores, lambda: None
    for found in _added_mask(scores):
        yield found["scores"], partial(_mask_of, found)
    for found in (*_showing_mask(scores), *_hiding_mask(scores)):
        if fill_value(found["fill"].value) == -math.inf:
            yield found["scores"], partial(_mask_of, found)


def _mask_of(found: dict[str, Tensor]) -> Tensor:
    return _unrepeated(found["mask"]) if "mask" in found else ~_unrepeated(found["hidden"])


def _scale(factor: Tensor | None = None, divisor: Tensor | None = None, **others: Tensor) -> float | None:
    if divisor is not None:
        return 1 / number if (number := _number(divisor)) else None
    return 1.0 if factor is None else _number(factor)


def _transposed(x: Tensor) -> Tensor:
    if not (moved := x.value.made_by("permute_dims")):
        return x.mT
    *batch, rows, columns = moved.attrs["axes"]
    return permute_dims(Tensor(moved.operands[0]), (*batch, columns, rows))


@_rules[ATTENTION].pattern("(y := matmul(weights, v))")
def _(y: Tensor, weights: Tensor, v: Tensor) -> Tensor | None:
    for row in _softmax(_unrepeated(weights)) if is_float(y.dtype) else ():
        if row["axis"] != row["p"].ndim - 1 or row["p"].sizes[-2:] != weights.sizes[-2:]:
            continue
        for scores, mask in _masks(row["scores"]):
            for found in _products(_unrepeated(scores)):
                if (scale := _scale(**found)) is not None and _private(row["p"], found["product"]):
                    # The mask may have repeated the scores, and the composite repeats only the mask.
                    *batch, queries, keys = weights.sizes
                    q, k = found["q"], _transposed(found["k"])
                    q, k = (broadcast_to(x, (*batch, n, q.sizes[-1])) for x, n in [(q, queries), (k, keys)])
                    return conform(operators[ATTENTION](q, k, v, mask(), scale=scale), y.type)
    return None
