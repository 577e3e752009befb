"""A quick slice of the fuzzer, and the limits by name."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import primir as pr
from primir.ir.builder import limited_expansion
from tests.parsers.extremes import LAUGHS, lines, onnx_file, text


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_damaged_and_extreme_files_give_a_result_or_an_error(tmp_path):
    command = [sys.executable, "-m", "tests.parsers.fuzz", "text", "primir", "records", "onnx"]
    command += ["--count", "400", "--keep", tmp_path]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    counts = re.findall(r"(\d+) tried, (\d+) read", run.stdout)
    assert len(counts) == 4 and all(5 < int(read) < int(tried) for tried, read in counts)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("#" * 300_000, "at most 262,144 bytes"),
        ("a: " + "[" * 17 + "]" * 17, "nest at most 16 deep"),
        ("a: &a [*a]", "nest at most 16 deep"),
        (LAUGHS, "more than 131,072 values"),
        ("a: {domain: [0, " + "9" * 101 + "]}", ":1:17: this number is too long"),
        ("a: {[b]: 1}", ":1:5: a key must be a name"),
        ("a: {doc: !!bool x}", "its tag promises"),
    ],
    ids=lambda value: value[:20],
)
def test_the_limits_of_records(tmp_path, contents, message):
    (tmp_path / "ops.yaml").write_text(contents)
    with pytest.raises(pr.FormatError, match=message):
        pr.load_ops(tmp_path / "ops.yaml")


def test_an_expansion_is_limited_only_inside_the_block():
    def chain(x):
        return sum([x] * 20)

    with limited_expansion(10), pytest.raises(pr.FormatError, match="more than 10 ops"):
        pr.trace(chain, np.ones(2))
    assert pr.trace(chain, np.ones(2))(np.ones(2)).tolist() == [20, 20]


def test_a_fixed_size_fits_in_64_bits():
    with pytest.raises(pr.ParseError, match=r"under 2\*\*63"):
        pr.parse(text(lines("%@ = concat(%#, %#, axis=0)", 63), "%0: float32[1]").decode())


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_size_arithmetic_that_is_too_complicated_to_fold_is_computed_when_it_runs(backend):
    program = pr.onnx.load(onnx_file("x0 = Shape(x)" + lines("x@ = Mul(x#, x#)", 12), "float[n] x", 12))
    y = pr.Program(program.graph, backend)(np.ones(3, np.float32))
    assert y.astype(np.uint64).tolist() == [pow(3, 2**12, 2**64)]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_program_that_reads_but_cannot_fit_in_memory(backend):
    body = f"%0 = iota(size={2**55}) %1 = running_sum(%0, axis=0)"
    with pytest.raises(pr.OutOfMemoryError):
        pr.Program(pr.parse(text(body, "", "%1").decode()).graph, backend)()
