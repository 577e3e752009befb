"""`vmap` of ops with regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from primir.ir import Graph, Op, is_float
from primir.ops.core import control
from primir.ops.core.control import cond_tensors, scan_tensors, trace_regions, while_tensors
from primir.ops.core.elementwise import stop_gradient, where
from primir.ops.core.reduction import max, sum
from primir.ops.core.views import expand_dims, pad_axis, swapaxes
from primir.ops.tensor import Tensor
from primir.shape import Size
from primir.transforms.batching import Batched, batch, one_by_one, with_batch_axis
from primir.transforms.decompose import expand, is_composite
from primir.transforms.regions import loop_flags, run, select, split
from primir.transforms.wrapped_rules import WrappedRule


def _varies(graph: Graph, batched: Sequence[bool]) -> list[bool]:
    """Which outputs may differ between examples."""
    varying = set(select(graph.inputs, batched))
    for op in graph.ops:
        if not varying.isdisjoint(op.operands):
            varying.update(op.results)
    return [value in varying for value in graph.outputs]


def _raised(
    tensors: Sequence[Tensor], has: Sequence[bool], needs: Sequence[bool], size: Size
) -> list[Tensor]:
    return with_batch_axis(tensors, [flag or not need for flag, need in zip(has, needs)], size)


def _run_batched(
    graph: Graph, inputs: Sequence[Tensor], has: list[bool], needs: list[bool], size: Size
) -> list[Tensor]:
    return _raised(*batch(graph, inputs, has, size), needs, size)


def _is_safe_to_run(graph: Graph) -> bool:
    """Whether running a branch that an example did not take can neither fail nor hang."""
    return not any(
        op.name == "while_loop"
        or op.has("ordered")
        or (op.has("may_fail") and not (op.name == "pow" and is_float(op.result.dtype)))
        or (is_composite(op.definition) and not _is_safe_to_run(expand(op)))
        for op in graph.walk()
    )


def _batch_cond(op: Op, operands: list[Tensor], batched: list[bool], size: Size) -> Batched:
    (predicate, *inputs), (if_true, if_false) = operands, op.regions
    everything = [True] * len(op.results)
    if not batched[0]:
        flags = [a or b for a, b in zip(_varies(if_true, batched[1:]), _varies(if_false, batched[1:]))]
        arguments = (inputs, batched[1:], flags, size)
        branches = (partial(_run_batched, branch, *arguments) for branch in op.regions)
        return cond_tensors(predicate, *branches), flags
    if not all(map(_is_safe_to_run, op.regions)):
        return one_by_one(op, operands, batched, size), everything

    def choose(taken: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return where(expand_dims(taken, range(1, a.ndim)), a, b)

    def run_branch(branch: Graph, taken: Tensor) -> list[Tensor]:
        # No gradient flows back from a branch that an example did not take, not even NaN.
        flags = [flag or is_float(x.dtype) for x, flag in zip(inputs, batched[1:])]
        raised = _raised(inputs, batched[1:], flags, size)
        guarded = [choose(taken, x, stop_gradient(x)) if is_float(x.dtype) else x for x in raised]
        return _run_batched(branch, guarded, flags, everything, size)

    both = zip(run_branch(if_true, predicate), run_branch(if_false, ~predicate))
    return [choose(predicate, a, b) for a, b in both], everything


def _batch_scan(op: Op, operands: list[Tensor], batched: list[bool], size: Size) -> Batched:
    (body,), carried, scanned = op.regions, op.attrs["carried"], op.attrs["scanned"]
    flags = loop_flags(_varies, body, batched, carried)
    needs = flags[:carried] + _varies(body, flags)[carried:]
    carry, xs, fixed = split(_raised(operands, batched, flags, size), carried, scanned)

    def steps_first(tensors: list[Tensor], has: list[bool]) -> list[Tensor]:
        return [swapaxes(x, 0, 1) if flag else x for x, flag in zip(tensors, has)]

    def step(*state: Tensor) -> list[Tensor]:
        return _run_batched(body, [*state, *fixed], flags, needs, size)

    slices = steps_first(xs, flags[carried:])
    results = scan_tensors(step, carry, slices, op.attrs["length"], op.attrs["reverse"])
    return results[:carried] + steps_first(results[carried:], needs[carried:]), needs


def _batch_while(op: Op, operands: list[Tensor], batched: list[bool], size: Size) -> Batched:
    (test, body), carried = op.regions, op.attrs["carried"]
    flags = loop_flags(_varies, body, batched, carried)
    if diverges := _varies(test, flags)[0]:
        # The loop runs until the last example is done. One that has finished keeps its values.
        flags = [True] * carried + batched[carried:]
        plain = body

        def step_if_due(*inputs: Tensor) -> list[Tensor]:
            return cond_tensors(run(test, inputs)[0], lambda: run(plain, inputs), lambda: inputs[:carried])

        (body,), _ = trace_regions([step_if_due], plain.input_types)
    carry, fixed = split(_raised(operands, batched, flags, size), carried)

    def goes_on(*state: Tensor) -> Tensor:
        (due,) = _run_batched(test, [*state, *fixed], flags, [diverges], size)
        return max(pad_axis(due, 0, 0, 1)) if diverges else due

    def step(*state: Tensor) -> list[Tensor]:
        return _run_batched(body, [*state, *fixed], flags, flags[:carried], size)

    return while_tensors(goes_on, step, carry), flags[:carried]


class _BatchedRule(WrappedRule[bool]):
    """A derivative rule, applied to each example. Its facts say which tensors are batched."""

    def run(
        self, function: Callable[..., list[Tensor]], tensors: list[Tensor], facts: list[bool]
    ) -> list[Tensor]:
        types = [x.type.with_shape(x.sizes[1:]) if flag else x.type for x, flag in zip(tensors, facts)]
        (graph,), captured = trace_regions([function], types)
        # Read from the operands, since a pass may have replaced the symbols in the op's types.
        size = select(tensors, facts)[0].sizes[0]
        return with_batch_axis(*batch(graph, tensors + captured, facts + [False] * len(captured), size), size)

    def gradient(self, ct: Tensor, fact: bool) -> Tensor:
        return ct if fact else sum(ct, 0)

    def __repr__(self) -> str:
        return f"vmap({self.rule!r})"


def _batch_call(op: Op, operands: list[Tensor], batched: list[bool], size: Size) -> Batched:
    (body,), rule = op.regions, op.attrs["rule"]
    everything = [True] * len(op.results)

    def batched_body(*inputs: Tensor) -> list[Tensor]:
        return _run_batched(body, inputs, batched, everything, size)

    regions, _ = trace_regions([batched_body], [x.type for x in operands])
    batched_rule = rule and _BatchedRule(rule, batched, everything)
    return control.call.bind(*operands, regions=regions, rule=batched_rule), everything


for _op, _rule in (
    (control.cond, _batch_cond),
    (control.scan, _batch_scan),
    (control.while_loop, _batch_while),
    (control.call, _batch_call),
):
    _op.definition.attach("batch_regions", _rule)
