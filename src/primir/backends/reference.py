"""Runs a graph op by op on NumPy. It shares no code with lowering, so each checks the other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from primir.backends.calling import call_kernel
from primir.backends.registry import kernel_for
from primir.errors import Error, OutOfMemoryError, ShapeError, UnsupportedError
from primir.ir import Graph, Op, Value
from primir.ops.expansion import as_list, expansion
from primir.ops.opaque import is_opaque
from primir.shape import Expr, evaluate

Arrays = list[np.ndarray]
Observer = Callable[[Op, Arrays, Arrays], None]


def run_reference(
    graph: Graph, inputs: Sequence[np.ndarray], sizes: Mapping[str, int], observer: Observer | None = None
) -> Arrays:
    """The outputs, as fresh arrays. `observer` sees each op with its operands and results."""
    try:
        with np.errstate(all="ignore"):
            outputs = _Interpreter(dict(sizes), observer).run(graph, inputs)
        return [np.array(output, order="C") for output in outputs]
    except MemoryError as error:
        raise OutOfMemoryError(f"the program's values do not fit in memory: {error}") from None


class _Interpreter:
    def __init__(self, sizes: dict[str, int], observer: Observer | None) -> None:
        self.sizes, self.observer = sizes, observer

    def run(self, graph: Graph, inputs: Sequence[np.ndarray]) -> Arrays:
        values: dict[Value, np.ndarray] = dict(zip(graph.inputs, inputs, strict=True))
        last_use = {value: op for op in graph.ops for value in op.operands}
        outputs = set(graph.outputs)
        for op in graph.ops:
            operands = [values[value] for value in op.operands]
            results = [graph.weights[op.attrs["name"]]] if op.name == "weight" else self.op(op, operands)
            if self.observer:
                self.observer(op, operands, results)
            values.update(zip(op.results, results, strict=True))
            for value in op.operands:
                if last_use[value] is op and value not in outputs:
                    values.pop(value, None)
        return [values[value] for value in graph.outputs]

    def op(self, op: Op, operands: Arrays) -> Arrays:
        if op.regions or op.name == "bind_size":
            return getattr(self, op.name, self.call)(op, operands)
        if is_opaque(op.definition):
            return call_kernel(kernel_for(op), op, operands, self.sizes)
        rules = op.definition.rules
        try:
            if "reference" in rules:
                results = op.definition.apply("reference", operands, op.attrs.substitute(self.sizes))
                return [np.asarray(result) for result in as_list(results)]
            if "decomposition" in rules:
                graph = expansion(op.definition, tuple(value.type for value in op.operands), op.attrs)
                return _Interpreter(self.sizes, None).run(graph, operands)
        except Error as error:
            raise type(error)(f"{op.describe()}: {error}") from None
        raise UnsupportedError(f"{op.describe()} has neither a reference kernel nor a decomposition")

    def bind_size(self, op: Op, operands: Arrays) -> Arrays:
        symbol: Expr = op.attrs["binds"]
        if operands[0] < 0:
            raise ShapeError(f"{op.describe()}: a size cannot be negative")
        self.sizes[str(symbol)] = int(operands[0])
        return []

    def call(self, op: Op, operands: Arrays) -> Arrays:
        return self.run(op.regions[0], operands)

    def tile(self, op: Op, operands: Arrays) -> Arrays:
        """All sums go to the first chunk."""
        step = evaluate(op.attrs["step"], self.sizes)
        extent, cuts = evaluate(op.attrs["extent"], self.sizes), op.attrs.substitute(self.sizes)["cuts"]
        results = [np.zeros([evaluate(n, self.sizes) for n in y.shape], y.dtype) for y in op.results]
        for start in range(0, extent, step):
            self.sizes[str(op.attrs["binds"])] = min(step, extent - start)
            parts = [
                x
                if cut is None
                else x[(*[slice(None)] * cut[0], slice(start * cut[1], (start + step) * cut[1]))]
                for x, cut in zip(operands + results, cuts)
            ]
            inputs, outputs = parts[: len(operands)], parts[len(operands) :]
            totals = [y[0, ...] for y, cut in zip(outputs, cuts[len(operands) :]) if cut is None]
            outputs[len(outputs) - len(totals) :] = totals
            for output, y in zip(outputs, self.run(op.regions[0], inputs + totals), strict=True):
                output[...] = y
        return results

    def cond(self, op: Op, operands: Arrays) -> Arrays:
        return self.run(op.regions[0 if operands[0] else 1], operands[1:])

    def while_loop(self, op: Op, operands: Arrays) -> Arrays:
        (test, body), carried = op.regions, op.attrs["carried"]
        carry, fixed = operands[:carried], operands[carried:]
        while self.run(test, carry + fixed)[0]:
            carry = self.run(body, carry + fixed)
        return carry

    def scan(self, op: Op, operands: Arrays) -> Arrays:
        carried, end = op.attrs["carried"], op.attrs["carried"] + op.attrs["scanned"]
        carry, xs, fixed = operands[:carried], operands[carried:end], operands[end:]
        stacks = [np.empty([evaluate(n, self.sizes) for n in y.shape], y.dtype) for y in op.results[carried:]]
        steps = range(evaluate(op.attrs["length"], self.sizes))
        for step in reversed(steps) if op.attrs["reverse"] else steps:
            results = self.run(op.regions[0], [*carry, *(x[step, ...] for x in xs), *fixed])
            carry = results[:carried]
            for stack, y in zip(stacks, results[carried:]):
                stack[step] = y
        return carry + stacks
