"""A `while` as a native loop where its state keeps its type, and step by step where it does not."""

from collections.abc import Callable
from typing import Any

from primir.errors import UnsupportedError
from primir.frontend.importing.limits import MAX_PIECES
from primir.frontend.importing.static import NotStatic, known, not_static
from primir.frontend.nests import flatten
from primir.frontend.tracing import Traced, trace_inner
from primir.ir import Builder, Value, current_builder, is_integer
from primir.ir.types import INT64
from primir.ops import Tensor, Zero
from primir.ops.contents import contents
from primir.ops.core.control import checked_as, scan_tensors, while_tensors
from primir.ops.core.sources import require_size, size_of
from primir.ops.tensor import scalar
from primir.paddle.lists import Items, Reserved, Rows, Tally, TensorList, is_local, with_room
from primir.shape import Size, ceil_div, is_nonnegative, max_size

State = list[Any]
Step = Callable[[State], tuple[Tensor, State]]
"""Gives whether to go on, and the next state."""


def loop(step: Step, going: Tensor, state: State) -> State:
    assumed = False
    for _ in range(MAX_PIECES):
        decided = known(going)
        if decided is not None and not decided:
            return state
        try:
            return _native(step, going, state, can_unroll=decided is not None)
        except NotStatic as error:
            reason = str(error)
        if decided is None:
            if assumed:
                raise not_static(f"{reason}, so the number of its steps must be known at load", going)
            # Often the first step alone differs, by replacing a placeholder or broadcasting a sum.
            require_size(size_of(going), "==", 1, "a loop that changes a shape must run at least once")
            assumed = True
        going, state = step(state)
    raise UnsupportedError(f"{reason}, so it can have at most {MAX_PIECES} steps")


def _native(step: Step, going: Tensor, state: State, can_unroll: bool) -> State:
    # The lists that this loop must make room in. An enclosing loop has seen to the other forms.
    growing = [i for i, x in enumerate(state) if type(x) in (Items, Rows)]
    with Builder(current_builder()) as trial:
        again, after = step(state)
        can_unroll = can_unroll and known(again) is not None
        items = {i: _last_item(after[i]) for i in growing}
        growth = {i: _number((after[i].length - state[i].length).value) for i in growing}
    ragged = any(is_local(item, trial.bound_sizes.values()) for item in items.values())
    if ragged or any(_changes_type(x, y) for x, y in zip(state, after) if isinstance(x, Tensor)):
        raise NotStatic("its steps differ in shape")

    def reserved(capacities: dict[int, Size]) -> State:
        roomy = {i: with_room(state[i].stacked(), items[i], capacities[i]) for i in growing}
        return [Reserved(roomy[i], x.length) if i in growing else x for i, x in enumerate(state)]

    lengths = {i: size_of(state[i].length) for i in growing}
    start = reserved({i: length + 1 for i, length in lengths.items()})
    traced, leaves = _trace(step, start)
    if can_unroll and traced.graph.output_types[1:] != [x.type for x in leaves]:
        raise NotStatic("its steps may differ in shape")
    steps = _counted(traced, going, leaves)
    if not growing:
        final = _run(traced, going, leaves)[1] if steps is None else _scan(traced, steps, leaves)
        return _rebuilt(state, final)
    before = _rebuilt(start, traced.graph.inputs[: len(leaves)])
    after = _rebuilt(start, traced.graph.outputs[1:])
    if steps is not None and all(_is_steady(before[i].rows, after[i].rows) and growth[i] for i in growing):
        capacities = {i: lengths[i] + steps * growth[i] for i in growing}
    else:
        steps, capacities = _measured(step, going, state, growing)
    start = reserved(capacities)
    traced, leaves = _trace(step, start)
    last = _rebuilt(start, _scan(traced, steps, leaves))
    for i, capacity in capacities.items():
        require_size(size_of(last[i].length), "==", capacity, "each step must append as much as the first")
        last[i] = Rows(last[i].rows, scalar(capacity, INT64))
    return last


def _last_item(items: TensorList) -> Tensor:
    if isinstance(items, Items) and items.items:
        return items.items[-1]
    rows = items.stacked() if isinstance(items, Items) else items[0]
    if isinstance(items, Items) and 0 in rows.sizes[1:]:
        raise NotStatic("the first step does not show the shape of a list's items")
    return Zero(rows.type.with_shape(rows.sizes[1:]))


def _is_steady(before: Value, after: Value) -> bool:
    """Whether every step writes as many rows, with no branch or inner loop to decide that."""
    while written := after.made_by("scatter"):
        after = written.operands[0]
    return after is before


def _changes_type(x: Tensor, y: Any) -> bool:
    """Sizes that are only written differently pass, and are checked when the loop runs."""
    if not isinstance(y, Tensor) or (x.dtype, x.ndim) != (y.dtype, y.ndim):
        return True
    doubtful = [(a, b) for a, b in zip(x.sizes, y.sizes) if a != b]
    return any(a == 1 or is_nonnegative(b - a) or is_nonnegative(a - b) for a, b in doubtful)


def _trace(step: Step, state: State) -> tuple[Traced, list[Tensor]]:
    leaves, tree = flatten((state,))
    return trace_inner(step, tree, leaves), leaves


def _rebuilt(like: State, leaves: list[Any]) -> State:
    return flatten(like)[1].unflatten(leaves)  # type: ignore[return-value]


def _advance(step: Traced, leaves: Any) -> list[Tensor]:
    going, *results = step(leaves)
    return [going, *(checked_as(y, x.type, "a loop's step") for y, x in zip(results, leaves, strict=True))]


def _run(step: Traced, going: Tensor, leaves: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The number of steps, and the last state."""
    count, _, *last = while_tensors(
        lambda count, going, *state: going,
        lambda count, going, *state: [count + 1, *_advance(step, state)],
        [scalar(0, INT64), going, *leaves],
    )
    return count, last


def _scan(step: Traced, steps: Size, leaves: list[Tensor]) -> list[Tensor]:
    return scan_tensors(lambda *state: _advance(step, state)[1:], leaves, [], steps)


def _measured(step: Step, going: Tensor, state: State, growing: list[int]) -> tuple[Size, dict[int, Size]]:
    """Runs the loop without storing the lists' items, for its number of steps and their lengths."""
    start = [Tally(x.length) if i in growing else x for i, x in enumerate(state)]
    traced, leaves = _trace(step, start)
    count, results = _run(traced, going, leaves)
    last = _rebuilt(start, results)
    return size_of(count), {i: size_of(last[i].length) for i in growing}


def _counted(step: Traced, going: Tensor, leaves: list[Tensor]) -> Size | None:
    """The number of steps, if the loop is `for i in range(start, limit, stride)` over sizes."""
    inputs, (again, *outputs) = step.graph.inputs, step.graph.outputs
    if not (test := _bare(again).made_by("less")) or (limit := _number(test.operands[1])) is None:
        return None
    for x, before, after in zip(leaves, inputs, map(_bare, outputs)):
        if after is _bare(test.operands[0]) and (addition := after.made_by("add")):
            strides = [_number(v) for v in addition.operands if _bare(v) is not before]
            start, stride = _number(x.value), strides[0] if len(strides) == 1 else None
            if start is None or not isinstance(stride, int) or stride <= 0:
                return None
            steps, first = ceil_div(limit - start, stride), _bare(going.value).made_by("less")
            if first and list(map(_number, first.operands)) == [start, limit]:
                return max_size(steps, 0)
            return max_size(steps, 1) if known(going) else None
    return None


def _bare(value: Value) -> Value:
    """`value` without the reshapes and the widening that it went through."""
    while op := value.op:
        widens = op.name == "astype" and value.dtype == INT64
        if not widens and op.name not in ("reshape", "broadcast_to"):
            break
        value = op.operands[0]
    return value


def _number(value: Value) -> Any:
    """The size that a tensor of one integer holds, or None."""
    array = contents(value) if is_integer(value.dtype) and value.type.numel == 1 else None
    return None if array is None else array.item()
