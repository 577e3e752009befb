"""Passes, as before-and-after text, and the manager that runs them."""

import io
import logging
import re
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import primir as pr
from primir.cli.app import app

T = pr.TensorType
CASES = sorted(Path(__file__).with_name("passes").glob("*.txt"))


def primir(*arguments, input=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_before_and_after(case):
    """A case starts with the options of `primir opt`, and has the expected output after a line of dashes."""
    before, after = case.read_text(encoding="utf-8").split("# ---\n")
    options = before.splitlines()[0].removeprefix("# primir opt").split()
    assert primir("opt", "-", *options, input=before).stdout == after


def normalised(x):
    return pr.sum(pr.nn.softmax(x, axis=-1) * pr.mean(x))


@pytest.fixture
def program():
    return pr.trace(normalised, T("n, 4"))


def names(program):
    return {op.name for op in program.graph.walk()}


def test_the_manager_counts_times_and_prints(program, caplog):
    stream = io.StringIO()
    manager = pr.PassManager([partial(pr.decompose, blacklist="mean"), "simplify"], print_after_all=stream)
    with caplog.at_level(logging.DEBUG, "primir"):
        result = manager(program)
    first, second = manager.records
    assert (first.name, first.before["softmax"], first.after["softmax"], first.after["mean"]) == (
        "decompose",
        1,
        0,
        1,
    )
    assert second.before == first.after and second.after.total() == len(result.ops)
    assert re.fullmatch(r"simplify +\d+\.\d\d +\d+ +\d+", manager.report().splitlines()[-1])
    printed = re.split(r"# after \w+\n", stream.getvalue())[1:]
    assert [str(pr.parse(text)) for text in printed] == [
        str(pr.decompose(program, None, "mean")),
        str(result),
    ]
    assert {record.name for record in caplog.records} == {
        "primir.frontend.passes",
        "primir.frontend.pass_manager",
    }


def test_the_manager_names_the_pass_at_fault(program):
    def reverse(program):
        broken = pr.parse(str(program))
        broken.graph.ops.reverse()
        return broken

    with pytest.raises(pr.VerifyError, match=r"after reverse: .* used before it is defined"):
        pr.PassManager(["simplify", reverse])(program)
    assert pr.PassManager([reverse], verify=False)(program).ops[0].name == "sum"
    with pytest.raises(pr.ArgumentTypeError, match="after str: expected a Program"):
        pr.PassManager([str])(program)
    with pytest.raises(pr.ArgumentError, match="did you mean 'simplify'"):
        pr.PassManager("decompose, simplfy")
    with pytest.raises(pr.ArgumentError, match="already registered"):
        pr.register_pass(pr.simplify)


def test_decompose_follows_its_lists_and_tells_what_it_replaced(program):
    backward = pr.gradients(program)
    chosen = pr.decompose(backward, whitelist={"softmax", "mean", "mean_grad"}, blacklist={"softmax"})
    assert chosen.replaced == {"mean": 1, "mean_grad": 1}
    assert {"softmax", "softmax_grad", "sum_grad"} <= names(chosen)
    assert names(pr.decompose(backward)) <= pr.primitives
    assert pr.decompose(backward, whitelist=[]).replaced == {}
    with pytest.raises(pr.ArgumentError, match="did you mean 'softmax'"):
        pr.decompose(program, blacklist=["sofmax"])
    with pytest.raises(pr.ArgumentTypeError, match="collection of names"):
        pr.decompose(program, whitelist=[pr.mean])


def test_guards_nest_restore_and_belong_to_one_thread():
    made_early, seen = pr.guard(comp_op_name="early"), []

    @pr.guard(chunk_id=5)
    def decorated(x):
        return pr.cos(x)

    def function(x):
        with pr.guard(op_role="optimize", chunk_id=1):
            thread = threading.Thread(target=lambda: seen.extend(pr.trace(pr.sqrt, T("2")).ops))
            thread.start()
            thread.join()
            with pytest.raises(KeyError), pr.guard(chunk_id=2):
                x = pr.exp(x)
                raise KeyError
            with made_early:
                x = decorated(decorated(pr.sin(x)))
        return pr.tanh(x)

    tags = [(op.op_role, op.chunk_id, op.comp_op_name) for op in pr.trace(function, T("2")).ops + seen]
    inside = [("optimize", 2, None), ("optimize", 1, "early"), *[("optimize", 5, "early")] * 2]
    assert tags == [*inside, ("forward", None, None), ("forward", None, None)]
    for bad in (
        {"chunk_id": "1"},
        {"op_role": "up"},
        {"comp_op_name": 3},
        {"origin": [1]},
        {"role": "forward"},
    ):
        with pytest.raises(pr.ArgumentError):
            pr.guard(**bad)


def test_provenance_survives_every_stage(tmp_path):
    def function(x):
        with pr.guard(chunk_id=3, origin="gate"):
            x = pr.nn.softplus(x)
        return pr.sum(x * x)

    pr.lower(pr.recompute(pr.gradients(pr.trace(function, T("n"))))).save(tmp_path / "kernels.primir")
    members = [op for op in pr.load(tmp_path / "kernels.primir").graph.walk() if not op.regions]
    gate = {(op.op_role, op.chunk_id, *op.origin[:2]) for op in members if op.origin[:1] == ("gate",)}
    assert gate == {("forward", 3, "gate", "softplus"), ("backward", 3, "gate", "softplus_grad")}


def test_constraints_of_every_kind():
    def function(a, b, c):
        return pr.reshape(a @ b, (-1, 4)), pr.max(a + c, axis=1), a[2]

    found = pr.constraints(pr.trace(function, T("n, k"), T("m, 6"), T("p, k")))
    assert [(c.kind, str(c)) for c in found] == [
        ("equal", "k == m"),
        ("divisible", "3*n is divisible by 2"),
        ("broadcastable", "n broadcasts to broadcast(n, p)"),
        ("broadcastable", "p broadcasts to broadcast(n, p)"),
        ("bounded", "1 <= k"),
        ("bounded", "3 <= n"),
    ]
    assert "matmul" in found[0].reason and __file__ in found[0].origin[0]


def test_check_shapes_follows_sizes_that_depend_on_data():
    program = pr.trace(lambda x: pr.cumsum(x[x > 0]), T("n"))
    np.testing.assert_array_equal(pr.check_shapes(program, x=[1.0, -1.0, 2.0]), [1, 3])


def test_show_prints_each_stage_as_text_that_opt_reads(program, tmp_path):
    program.save(model := tmp_path / "model.primir")
    assert primir("show", model).stdout == str(program)
    assert primir("show", model, "--stage", "decomposed").stdout == str(pr.decompose(program))
    kernels = primir("show", model, "--stage", "kernels", "--shape", "x=3,4", "--grad", "x").stdout
    assert 'kernel_key=["cpu"' in kernels and '"x": float32[3, 4]' in kernels and '"x_grad"' in kernels
    assert primir("opt", "-", input=kernels).stdout == kernels


def test_opt_reports_on_standard_error_and_saves(program, tmp_path):
    (text := tmp_path / "program.txt").write_text(str(program))
    (plugin := tmp_path / "plugin.py").write_text(
        "import primir as pr\n@pr.register_pass\ndef only_three(p): return p.specialize({'n': 3})"
    )
    options = ["--passes", "only_three,decompose", "--plugin", plugin, "--timing", "--print-after-all"]
    done = primir("opt", text, *options, "-o", tmp_path / "out.primir")
    assert done.stdout == "" and "# after only_three" in done.stderr and "ops after" in done.stderr
    assert str(pr.load(tmp_path / "out.primir")) == str(pr.decompose(program.specialize({"n": 3})))
    text.write_text("graph() {\n  return %0 }")
    with pytest.raises(pr.FormatError, match=r"program.txt:2:10: %0 is not defined"):
        primir("opt", text)
    with pytest.raises(pr.ArgumentError, match="need decompose"):
        primir("opt", text, "--blacklist", "mean")
