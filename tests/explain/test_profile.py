import json

import numpy as np
import pytest

import primir as pr
from primir.explain import clocks, profiling

rng = np.random.default_rng(0)
W, X = (rng.normal(size=shape).astype(np.float32) for shape in [(32, 32), (4096, 32)])


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(profiling, "_SECONDS_TO_MEASURE", 0)


def loss(w, x):
    hidden = pr.tanh(x @ w)
    return pr.mean(pr.nn.softmax(hidden, axis=-1) * x)


def test_flops_and_bytes_are_counted_at_the_sizes_of_the_call():
    product = pr.jit(lambda x, w: x @ w, shapes={"x": "n, 32"})
    for x in (X[:5], X):
        rows = pr.profile(product, x, W).rows
        assert sum(row.flops for row in rows) == 2 * len(x) * 32 * 32
    (row,) = pr.profile(lambda x: pr.exp(x) + x, X).rows
    assert (row.flops, row.bytes, row.calls, row.kind) == (2 * X.size, 2 * X.nbytes, 1, "loop")
    assert row.gflops == pytest.approx(row.flops / row.seconds / 1e9)
    assert row.gbytes_per_second == pytest.approx(row.bytes / row.seconds / 1e9)


def test_time_is_summed_by_op_role_and_line():
    profile = pr.profile(pr.value_and_grad(loss), W, X)
    assert profile.rows == sorted(profile.rows, key=lambda row: -row.seconds)
    for sums in (profile.by_op, profile.by_role, profile.by_line):
        assert sum(sums.values()) == pytest.approx(profile.kernel_seconds)
    assert {"matmul", "matmul_grad", "softmax", "softmax_grad"} <= profile.by_op.keys()
    assert profile.by_role.keys() == {"forward", "backward"}
    assert profile.by_line.keys() == {f"{__file__}:{loss.__code__.co_firstlineno + i}" for i in (1, 2)}
    assert all(word in str(profile) for word in ("GFLOP/s", "GB/s", "backward", "softmax", "test_profile.py"))
    assert profile.notes == []


def test_the_clocks_change_no_result():
    program = pr.trace(pr.grad(loss), W, X)
    np.testing.assert_array_equal(clocks.TimingRunner(program.graph)([W, X])[0], program(W, X))


def test_kernels_in_loops_and_branches_count_their_calls():
    def function(x):
        total = pr.scan(lambda total, row: (pr.sin(total + row), None), x[0], x)[0]
        return pr.cond(pr.sum(total) > 1e9, lambda: pr.exp(total), lambda: pr.cos(total))

    rows = {op: row for row in pr.profile(function, X[:7]).rows for op in row.ops}
    assert [(rows[op].calls, rows[op].inside) for op in ("sin", "exp", "cos")] == [
        (7, "scan"),
        (0, ""),
        (1, ""),
    ]


@pytest.mark.parametrize(
    "function",
    [lambda x: x, lambda x: (), lambda x: x[:0] + 1, lambda x: x[x > 0] * 2, lambda x: pr.sort(x.T)],
)
def test_odd_programs_print_and_save(function, tmp_path):
    profile = pr.profile(function, X[:9, ::-1])
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"in {len(profile.rows)} kernel" in str(profile)
    assert len([event for event in events if event["cat"] != "tile"]) == sum(r.calls for r in profile.rows)


def test_a_trace_has_an_event_for_each_call_up_to_a_limit(monkeypatch):
    profile = pr.profile(pr.grad(loss), W, X)
    kernels = [event for event in profile.trace if event["cat"] != "tile"]
    assert len(kernels) == sum(row.calls for row in profile.rows)
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0 for event in profile.trace)
    monkeypatch.setattr(clocks, "MAX_EVENTS", 5)
    profile = pr.profile(lambda x: pr.scan(lambda c, row: (pr.sin(c + row), None), x[0], x)[0], X)
    assert len(profile.trace) == 6 and "stops after 5 events" in profile.trace[-1]["name"]
    assert max(row.calls for row in profile.rows) == len(X)


def test_it_points_at_the_line_that_widens_float32():
    def widens(x):
        y = pr.exp(x) * 2.0
        return y * np.ones(32)

    profile = pr.profile(widens, X)
    assert profile.widened_at == [f"{__file__}:{widens.__code__.co_firstlineno + 2}"]
    assert "widens float32 to float64" in str(profile)


def test_a_reference_kernel_is_pointed_out(tmp_path):
    (tmp_path / "ops.yaml").write_text("profiled_flip: {operands: [x]}")
    flip = pr.load_ops(tmp_path / "ops.yaml").profiled_flip
    flip.shape(lambda x: x)
    flip.reference(np.flip)
    with pytest.warns(UserWarning, match="no native kernel"):
        profile = pr.profile(lambda x: flip(x) + 1, W)
    assert sorted(row.kind for row in profile.rows) == ["loop", "reference"]
    assert profile.notes == ["profiled_flip has no native kernel, so its reference runs in Python"]


def test_names_stay_text_and_a_failure_reaches_the_caller():
    shown = str(pr.profile(pr.guard(origin="\x1b[2J\n名")(lambda x: x + 1), W))
    assert "\x1b" not in shown and "\\x1b[2J\\n名" in shown
    with pytest.raises(pr.OutOfRangeError):
        pr.profile(pr.take, W[0], np.array([99]))
