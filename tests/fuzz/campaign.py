"""Generates, checks and shrinks the cases for a range of seeds."""

import sys

import primir as pr
from tests.fuzz.checks import check
from tests.fuzz.generator import generate
from tests.fuzz.isolation import Failure, outcomes
from tests.fuzz.shrinking import shrink

SEEDS_PER_PROCESS = 500


def failures(seeds, counts, shrinks=True):
    """A report for each seed that fails. `counts` keeps the tally."""
    # What this loads, no child has to.
    pr.jit(pr.grad(pr.tanh))(1.0)
    for start in range(0, len(seeds), SEEDS_PER_PROCESS):
        for seed, outcome in outcomes(
            lambda seed: check(generate(seed)), seeds[start : start + SEEDS_PER_PROCESS]
        ):
            counts["programs"] += 1
            if isinstance(outcome, Failure):
                counts["failed"] += 1
                yield _report(seed, outcome, shrinks)
            else:
                counts.update(outcome)
        print(f"up to seed {seed}: {dict(counts)}", file=sys.stderr, flush=True)


def _report(seed, failure, shrinks):
    ((_, case),) = outcomes(lambda seed: str(generate(seed)), [seed])
    if shrinks and not isinstance(case, Failure):
        case, failure = shrink(generate(seed), failure)
    return (
        f"=== seed {seed}: {failure.kind}\n{case if not isinstance(case, Failure) else ''}\n{failure.details}"
    )
