"""The measured rows, the figures that follow from them, and the targets for those."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Timing, fastest, is_peer

FUNCTION_SUITES = ("derivatives", "chains", "small", "transformer")


def over(a, b):
    return a / b if a and b else None


@dataclass
class Row:
    suite: str
    name: str
    timings: list[Timing] = field(default_factory=list)
    floor: float | None = None
    """Seconds at the hardware's limit."""
    failure: str = ""

    def best(self, library, form=None):
        return fastest(t for t in self.timings if t.library == library and form in (None, t.form))

    @property
    def ours(self):
        return self.best("primir")

    @property
    def peer(self):
        return fastest(filter(is_peer, self.timings))

    def ratio(self, form=None):
        ours = self.best("primir", form)
        return over(self.peer.seconds, ours.seconds) if ours and self.peer else None

    def least(self, quantity, library=None):
        """Over a library's forms, or over all peers'."""
        timings = (t for t in self.timings if (t.library == library if library else is_peer(t)))
        return min(filter(None, (getattr(t, quantity) for t in timings)), default=None)

    def advantage(self, quantity, library=None):
        """A peer gets its best form for the quantity, while primir keeps the form that it was timed in."""
        return over(self.least(quantity, library), self.ours and getattr(self.ours, quantity))


def save(path, hardware, rows):
    Path(path).write_text(json.dumps({"hardware": hardware, "rows": list(map(asdict, rows))}, indent=1))


def load(path):
    saved = json.loads(Path(path).read_text())
    rows = [Row(**row | {"timings": [Timing(**t) for t in row["timings"]]}) for row in saved["rows"]]
    return saved["hardware"], rows


@dataclass
class Target:
    """Lower bounds on a ratio, which is above 1 where primir is ahead."""

    name: str
    suites: tuple[str, ...]
    mean: float | None = None
    each: float | None = None
    containing: str = ""
    ratio: Callable[[Row], float | None] = Row.ratio

    def ratios(self, rows):
        chosen = (row for row in rows if row.suite in self.suites and self.containing in row.name)
        # A row on which primir failed counts as lost.
        ratios = (0 if row.failure else self.ratio(row) for row in chosen)
        return [ratio for ratio in ratios if ratio is not None]

    def is_met(self, ratios):
        return all(ratios) and geometric_mean(ratios) >= (self.mean or 0) and min(ratios) >= (self.each or 0)


def _advantage(quantity, library=None):
    return lambda row: row.advantage(quantity, library)


TARGETS = [
    Target("derivative training", ("derivatives",), 2, 1.3),
    Target("the biharmonic row", ("derivatives",), each=3, containing="biharmonic"),
    Target(
        "nested `grad` against the best peer's best form",
        ("derivatives",),
        each=1,
        ratio=lambda row: row.ratio("grad"),
    ),
    Target("fused chains", ("chains",), 2, 1),
    Target("SGD step", ("small",), each=3, containing="SGD"),
    Target("RK4 gradient", ("small",), each=2, containing="RK4"),
    Target("transformer training", ("transformer",), each=1.5),
    Target("changing sizes", ("sizes",), each=3),
    Target("cold compile against JAX", FUNCTION_SUITES, 2, ratio=_advantage("first_call", "JAX")),
    Target("cold compile against Inductor", FUNCTION_SUITES, 10, ratio=_advantage("first_call", "Inductor")),
    Target("transformer inference", ("minilm",), 1.4, 1.1),
    Target("convolution inference", ("convolution",), each=1),
    Target("other models", ("models",), each=1),
    Target("start-up, warm cache", ("startup",), each=1, containing="warm"),
    Target("start-up, cold", ("startup",), each=0.3, containing="cold"),
    Target("memory, derivative training", ("derivatives",), each=2, ratio=_advantage("memory")),
    Target("memory, other training rows", FUNCTION_SUITES[1:], each=1, ratio=_advantage("memory")),
    Target(
        "matmul, share of the hardware's limit",
        ("matmul",),
        0.9,
        ratio=lambda row: over(row.floor, row.ours.seconds),
    ),
    Target("variations", ("variations",), each=1),
]
