"""A quick slice of `python -m tests.fuzz`, and proof that it finds and shrinks a fault."""

from collections import Counter

import pytest

from tests.fuzz.campaign import failures
from tests.fuzz.generator import generate
from tests.semantics.processes import in_new_process

# The fuzzer forks, which is safe only in a process that has no other library's threads.


def campaign(start, count):
    counts = Counter()
    return list(failures(range(start, start + count), counts)), counts


@pytest.mark.parametrize("start", [0, 100])
def test_random_programs(start):
    reports, counts = in_new_process(campaign, start, 100)
    assert not reports, "\n".join(reports)
    assert counts["compared"] > 300


def first_report_when_abs_is_wrong():
    from primir.kernels.elements import elementwise

    elementwise.abs.definition.rules["lowering"] = lambda x: x
    seeds = [seed for seed in range(200) if "op['abs']" in str(generate(seed))]
    return next(failures(seeds, Counter()))


def test_a_miscompile_is_found_and_shrunk(tmp_path):
    report = in_new_process(first_report_when_abs_is_wrong, PRIMIR_CACHE_DIR=tmp_path)
    (line,) = [line for line in report.partition("return")[0].splitlines() if " = " in line]
    assert "op['abs']" in line and "Mismatch" in report
