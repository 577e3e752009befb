"""A test case is a few lines of Python, the types of their inputs, and the sizes to run them at."""

import re
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

import primir as pr
from primir.ir import current_builder, is_float
from primir.ops import Tensor
from primir.ops.registry import operators
from primir.shape import evaluate
from tests.ops.samples import SAMPLES

# In each run, b is n or 1, so it broadcasts against n.
SYMBOLS = ("n", "m", "k", "b")
SIZES_TYPE = pr.TensorType((0, *SYMBOLS), bool)
_GLOBALS = {"pr": pr, "np": np, "op": operators, "sample": {repr(sample): sample for sample in SAMPLES}}
_compiled = lru_cache(1024)(lambda source: compile(source, "<case>", "eval"))


class Input(NamedTuple):
    name: str
    type: pr.TensorType
    domain: tuple | None = None
    """The least and the greatest value, which may be sizes. Without it, any value will do."""
    is_weight: bool = False

    def draw(self, seed, style, sizes):
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        shape, dtype = [evaluate(size, sizes) for size in self.type.shape], self.type.dtype
        if self.domain:
            low, high = (x if isinstance(x, float) else evaluate(x, sizes) for x in self.domain)
            high = max(low, high)
            values = rng.uniform(low, high, shape) if is_float(dtype) else rng.integers(low, high + 1, shape)
        elif dtype.kind == "b":
            values = rng.random(shape) < 0.5
        elif style == "whole" or not is_float(dtype):
            values = rng.integers(0 if dtype.kind == "u" else -4, 5, shape)
        else:
            values = rng.normal(size=shape)
        array = np.asarray(values).astype(dtype)
        if style == "special" and not self.domain and dtype.kind != "b":
            rare = rng.random(shape) < min(0.25, 8 / max(array.size, 1))
            array[rare] = rng.choice(special_values(dtype), np.count_nonzero(rare))
        return array


def special_values(dtype):
    if not is_float(dtype):
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, info.max, info.max // 2 + 1, 0, info.bits], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 100, 6e4, info.max, info.smallest_normal, info.smallest_subnormal, np.inf]
    return np.array([np.nan, *sizes, *(-float(x) for x in sizes)], np.float64).astype(dtype)


class Line(NamedTuple):
    name: str
    source: str

    @property
    def reads(self):
        return set(re.findall(r"\bv\d+\b", self.source))


def new_scope(sizes):
    return _GLOBALS | dict(zip(SYMBOLS, sizes.shape[1:]))


def run_source(source, scope):
    return eval(_compiled(source), scope)


@dataclass(frozen=True)
class Case:
    seed: int
    inputs: tuple[Input, ...]
    lines: tuple[Line, ...]
    outputs: tuple[str, ...]
    runs: tuple[dict, ...]
    """The symbols' values in each call."""
    static: tuple[str, ...] = ()
    """The symbols that the program is specialised to. They are the same in every run."""
    style: str = "normal"
    """Of the data: normal, whole, or special."""
    gradient: bool = False
    """Whether the program also gives the gradient of its first output."""
    machine: str = "host"
    check: str = "native"

    def pruned(self):
        needed = set(self.outputs)
        for line in reversed(self.lines):
            needed |= line.reads if line.name in needed else set()
        inputs, lines = (tuple(x for x in xs if x.name in needed) for xs in (self.inputs, self.lines))
        return replace(self, inputs=inputs, lines=lines)

    def execute(self, scope):
        for line in self.lines:
            scope[line.name] = pr.asarray(run_source(line.source, scope))
        return [scope[name] for name in self.outputs]

    def traced(self, scope=None):
        """The program for all sizes. `scope` receives each line's value."""
        scope = {} if scope is None else scope

        def function(sizes):
            scope.update(new_scope(sizes))
            for x in self.inputs:
                builder = current_builder()
                value = (
                    builder.weight(self.draw(x, {}), x.name) if x.is_weight else builder.input(x.type, x.name)
                )
                scope[x.name] = Tensor(value)
            return self.execute(scope)

        return pr.trace(function, SIZES_TYPE)

    def program(self):
        program = self.traced()
        if self.static:
            program = program.specialize({name: self.runs[0][name] for name in self.static})
        floats = [x.name for x in self.inputs if is_float(x.type.dtype)]
        known = {port.name for port in program.inputs} | program.weights.keys()
        if self.gradient and is_float(program.outputs[0].dtype):
            return pr.gradients(program, wrt=[name for name in floats if name in known])
        return program

    def draw(self, x, sizes):
        return x.draw(self.seed, self.style, sizes)

    def arguments(self, sizes):
        carrier = np.zeros((0, *(sizes[name] for name in SYMBOLS)), bool)
        return [carrier, *(self.draw(x, sizes) for x in self.inputs if not x.is_weight)]

    def __str__(self):
        settings = ("seed", "check", "machine", "style", "gradient", "static", "runs")
        inputs = (
            f"{x.name}: {x.type}{' weight' * x.is_weight}{f' in {x.domain}' if x.domain else ''}"
            for x in self.inputs
        )
        header = "# " + ", ".join(f"{name}={getattr(self, name)}" for name in settings)
        lines = (f"{line.name} = {line.source}" for line in self.lines)
        return "\n".join([header, *inputs, *lines, f"return {', '.join(self.outputs)}"])
