import multiprocessing
import re
import time
from functools import partial

import numpy as np
import pytest

from benchmarks import results, tables
from benchmarks.harness import Contender, Contest, Disagreement, Settings, Timing, difference
from benchmarks.op_cases import expressions, public_records
from benchmarks.suites import prepare_workload

QUICK = Settings(threads=1, rounds=2, round_seconds=0.001)


def calling(library, function):
    return Contender(library, partial(partial, function))


def test_a_row_is_measured_against_a_peer():
    contenders = [Contender(name, partial(prepare_workload, name, "plain")) for name in ("primir", "NumPy")]
    with Contest(contenders, QUICK) as contest:
        ours, peer = contest.run("64 x 64 x 64")
    assert ours.seconds and peer.seconds and ours.first_call and ours.memory
    assert ours.result_bytes == peer.result_bytes == 64 * 64 * 4
    assert not multiprocessing.active_children()


def test_a_wrong_result_is_refused():
    with Contest([calling("sine", np.sin), calling("tangent", np.tan)], QUICK) as contest:
        assert all(timing.seconds for timing in contest.run(np.float32([1e-3])))
        with pytest.raises(Disagreement, match="tangent differs from sine"):
            contest.run(np.float32([0.1]))


def test_a_peer_that_takes_too_long_is_left_out():
    with Contest([calling("sleeper", time.sleep)], Settings(patience=0.01)) as contest:
        (timing,) = contest.run(600)
    assert timing.seconds is None and timing.left_out == "gave no result within 0.01 s"
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("wrong", [[1, np.nan, 2], [1, np.inf, np.nan], [1, np.inf], [1, -np.inf, 2]])
def test_special_values_and_shapes_hide_no_difference(wrong):
    right = [np.array([1, np.inf, 2])]
    assert difference(right, right) == 0 and difference([np.array(wrong)], right) == np.inf


def test_a_ratio_takes_the_fastest_peer_and_a_failed_row_misses_the_target(tmp_path):
    timings = [Timing("primir", seconds=1e-3), Timing("JAX", "a", 9e-3), Timing("JAX", "b", 3e-3)]
    won = results.Row("chains", "won", [*timings, Timing("Inductor", left_out="it is slow")])
    results.save(tmp_path / "rows.json", "a machine", [won, results.Row("chains", "lost", failure="wrong")])
    _, rows = results.load(tmp_path / "rows.json")
    section = tables.suite_section("chains", rows)
    assert "| won | 1 ms | 3 ms (b) | **3.00×** |" in section
    assert "Inductor is left out of won: it is slow" in section and "**lost failed**" in section
    assert "| yes |" in tables.targets_section(rows[:1]) and "| **no** |" in tables.targets_section(rows)


def test_every_built_in_public_op_is_timed():
    called = {name for expression in expressions() for name in re.findall(r"(\w+)\(", expression.text)}
    assert {"tanh", "conv2d", "qr"} <= public_records().keys() <= called
