"""Grows a random valid case line by line, inside a trace, where the type of each value is known."""

import math
import random
from contextlib import contextmanager, suppress

import primir as pr
from primir.ir import current_builder, is_float
from primir.ir.types import DTYPES, FLOAT32, FLOAT64
from primir.ops import Tensor
from primir.shape import evaluate, symbol, symbols_in
from tests.fuzz.case import SIZES_TYPE, SYMBOLS, Case, Input, Line, new_scope, run_source
from tests.fuzz.recipes import RECIPES, Unsuitable

SMALL_SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 13, 16, 17, 31, 32, 33)
ROW_COUNTS = (95, 96, 97, 128, 191, 257, 389, 512, 769, 1021, 2049, 4099)
WIDTHS = (1, 2, 3, 3, 4, 5, 6, 8, 12, 16, 17, 20, 32, 48, 65)
LARGE_WIDTHS = (64, 100, 129, 257, 390, 800)
CHECKS = {"native": 4, "unfused": 1, "modes": 3, "vmap": 3, "recompute": 1, "text": 2, "eager": 3, "onnx": 3}
MACHINES = {"host": 10, "avx2": 5, "baseline": 1, "tiny-cache": 8}
MAX_RANK, MAX_DEPTH = 5, 2


def generate(seed):
    cases = []

    def function(sizes):
        cases.append(Generator(seed, sizes).case())
        return sizes

    pr.trace(function, SIZES_TYPE)
    return cases[0]


class Generator(random.Random):
    """Recipes draw on it for values and sizes, by name, and give it the source of one more line."""

    def __init__(self, seed, sizes):
        super().__init__(seed)
        self.number, self.scope = seed, new_scope(sizes)
        self.inputs, self.lines, self.pool, self.depth = [], [], [], 0
        self.large = self.chance(0.2)
        self.max_elements = 150_000 if self.large else 40_000
        self.broadcasts = self.chance(0.1)
        self.static = tuple(name for name in "nmk" if self.chance(0.25))
        self.runs = self._runs()
        self.most = {name: max(run[name] for run in self.runs) for name in SYMBOLS}
        self.check = self.weighted(CHECKS)
        self.gradient = self.check == "recompute" or (
            self.check != "eager" and self.chance(0.3 if self.large else 0.15)
        )
        self.finite = self.gradient or self.check == "modes"
        """Whether the data must do without special values, which derivative rules need not keep."""
        usual = self.choice([FLOAT32, FLOAT32, FLOAT64])
        self.dtypes = [usual] * 3 + self.sample(list(DTYPES.values()), self.choice([0, 0, 1, 3, 8]))
        # A few favourites make deep chains of one kind likelier than even odds would.
        self.odds = {
            recipe: (large if self.large else small) * self.choice([0, 1, 1, 1, 5])
            for recipe, (small, large) in RECIPES.items()
        }

    def _runs(self):
        runs = []
        for rows in (ROW_COUNTS if self.large else SMALL_SIZES[3:], SMALL_SIZES, SMALL_SIZES):
            run = {"n": self.choice(rows), "m": self.choice(SMALL_SIZES), "k": self.choice(SMALL_SIZES[:12])}
            if self.chance(0.2) and run["n"] < 100:
                run["m"] = run["k"] = run["n"]
            if not runs:
                run = {name: size or 6 for name, size in run.items()} if self.chance(0.8) else run
            run |= {name: runs[0][name] for name in self.static if runs}
            runs.append(run | {"b": self.choice([run["n"], 1])})
        return tuple(runs)

    def case(self):
        self.fresh(self.random_shape())
        self.grow(min(2 + int(self.expovariate(1 / 3.5)), 16))
        read = set().union(*(line.reads for line in self.lines))
        outputs = [line.name for line in self.lines[::-1] if line.name not in read or self.chance(0.1)]
        style = self.weighted({"normal": 3, "whole": 2, "special": 0 if self.finite else 3})
        settings = (self.static, style, self.gradient, self.weighted(MACHINES), self.check)
        lines, outputs = tuple(self.lines), tuple(outputs or self.pool)
        return Case(self.number, tuple(self.inputs), lines, outputs, self.runs, *settings).pruned()

    def grow(self, count):
        wanted = len(self.lines) + count
        for _ in range(count * 5):
            with suppress(Unsuitable, pr.Error):
                self.emit(self.weighted(self.odds)(self))
            if len(self.lines) >= wanted:
                break

    def emit(self, source):
        value = pr.asarray(run_source(source, self.scope))
        self.require_modest(value.sizes)
        name = self._define(value)
        self.lines.append(Line(name, source))
        self.pool.append(name)
        return name

    def _define(self, value):
        name = f"v{len(self.scope)}"
        self.scope[name] = value
        return name

    def most_elements(self, shape):
        # A size that depends on data is rarely much above n.
        most = {name: self.most.get(name, self.most["n"] + 64) for name in symbols_in(shape)}
        return math.prod(max(evaluate(size, most), 1) for size in shape)

    def require_modest(self, shape):
        if len(shape) > MAX_RANK or self.most_elements(shape) > self.max_elements:
            raise Unsuitable

    @contextmanager
    def region(self, *arguments, steps=3):
        """Grows a body on stand-ins for its `arguments`. Gives their names, and a function to spell it."""
        if self.depth == MAX_DEPTH:
            raise Unsuitable
        names = [self._define(run_source(source, self.scope)) for source in arguments]
        outer, self.lines, self.pool = (self.lines, self.pool), [], self.pool + names
        self.depth += 1

        def spell(result):
            steps = "".join(f"{line.name} := {line.source}, " for line in self.lines)
            return f"lambda {', '.join(names)}: " + (f"({steps}{result})[-1]" if steps else result)

        try:
            self.grow(self.randint(1, steps))
            yield names, spell
        finally:
            (self.lines, self.pool), self.depth = outer, self.depth - 1

    def chance(self, probability):
        return self.random() < probability

    def weighted(self, odds):
        return self.choices(list(odds), list(odds.values()))[0]

    def __getitem__(self, name):
        return self.scope[name]

    def pick(self, suits=lambda x: True):
        """A value so far, more likely a recent one."""
        names = [name for name in self.pool if suits(self[name])]
        if not names:
            raise Unsuitable
        return names[-1 - min(int(self.expovariate(0.8)), len(names) - 1)]

    def pick_float(self, rank=0):
        return self.pick(lambda x: is_float(x.dtype) and x.ndim >= rank)

    def pick_axis(self):
        x = self.pick(lambda x: x.ndim)
        return x, self.randrange(self[x].ndim)

    def size(self):
        if self.chance(0.4):
            return symbol(self.choice("mmk" if self.large else "nmk"))
        return self.choice(LARGE_WIDTHS if self.chance(0.06) else WIDTHS)

    def random_shape(self):
        rank = self.weighted({0: 1, 1: 4, 2: 10, 3: 5, 4: 1})
        shape = [symbol("n"), *(self.size() for _ in range(rank - 1))][:rank]
        if self.chance(0.1 if self.large else 0.4):
            self.shuffle(shape)
        while True:
            try:
                self.require_modest(shape)
                return shape
            except Unsuitable:
                shape.pop()

    def fresh(self, shape, dtype=None, domain=None, weight=0.4):
        """A new input, or by the odds `weight` a weight."""
        self.require_modest(shape)
        if not symbols_in([*shape, *(domain or ())]) <= set(SYMBOLS):
            raise Unsuitable
        if any(evaluate(size, run) < 0 for size in shape for run in self.runs):
            raise Unsuitable
        type = pr.TensorType(tuple(shape), dtype or self.choice(self.dtypes))
        name = self._define(Tensor(current_builder().input(type)))
        is_weight = not symbols_in([*shape, *(domain or ())]) and self.chance(weight)
        self.inputs.append(Input(name, type, domain, is_weight))
        self.pool[:0] = [] if domain else [name]
        return name

    def shaped(self, shape, dtype=None):
        """An old value of that shape, or a new one."""
        known = [
            v
            for v in self.pool
            if self[v].sizes == tuple(shape) and self[v].dtype == (dtype or self[v].dtype)
        ]
        return self.choice(known) if known and self.chance(0.6) else self.fresh(shape, dtype)

    def partner(self, x):
        """Something that broadcasts against `x`."""
        shape = self[x].sizes
        if self.chance(0.2):
            return self.choice(["0", "1", "-1", "2", "3", "0.5", "-0.0", "0.1", "n", "m + 1", "np.inf"])
        fits = [v for v in self.pool if v != x and _broadcasts(self[v].sizes, shape)]
        if fits and self.chance(0.6):
            return self.choice(fits)
        if self.chance(0.5):
            shape = [self.choice([size, size, 1]) for size in shape[self.randint(0, len(shape)) // 2 :]]
        if self.broadcasts:
            shape = [symbol("b") if size == symbol("n") else size for size in shape]
        return self.fresh(shape, self[x].dtype if self.chance(0.7) else None)

    def indices(self, shape, size):
        """Places on an axis of `size`. Now and then, one lies outside."""
        domain = (self.choice([0, -size]), size - 1 + self.chance(0.02))
        dtype = self.choice(["int64", "int64", "int32"])
        if not shape or self.chance(0.75):
            return self.fresh(shape, dtype, domain)
        few = self.fresh([self.choice([1, length]) for length in shape], dtype, domain)
        return f"pr.broadcast_to({few}, {self.fresh(shape, 'bool', (0, 1))}.shape)"


def _broadcasts(a, b):
    return all(x == y or 1 in (x, y) for x, y in zip(a[::-1], b[::-1]))
