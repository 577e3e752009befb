"""The `.primir` file."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import primir as pr
from primir.ir.types import DTYPES

SAMPLE = Path(__file__).with_name("version_1.primir")
TEXT = 'graph() { %0 = weight(name="w", type=float32[2]) return %0 }'
W = np.ones(2, np.float32)


def test_a_file_of_version_1_still_loads():
    program = pr.load(SAMPLE)
    x, w = np.array([[1, -2], [0.5, 3], [0, 1]], np.float32), np.arange(6, dtype=np.float32).reshape(2, 3) / 8
    e = np.exp(x @ w)
    np.testing.assert_allclose(program(x=x), np.cumsum(e / e.sum(1, keepdims=True), 0), rtol=1e-5)
    assert [port.name for port in program.outputs] == ["sums"]
    assert (program.ops[-1].chunk_id, program.ops[-1].origin) == (1, ("running",))


def test_weights_of_every_dtype_shape_and_name_come_back(tmp_path):
    weights = {name: np.arange(6).reshape(2, 3).astype(dtype).T for name, dtype in DTYPES.items()}
    weights |= {"__metadata__": np.float32(3), "": np.zeros((0, 2)), 'a/"名"\n': W}
    lines = [
        f"%{i} = weight(name={json.dumps(name)}, type={pr.TensorType(array.shape, array.dtype)})"
        for i, (name, array) in enumerate(weights.items())
    ]
    program = pr.parse(f"graph() {{ {' '.join(lines)} return %0 }}", weights)
    for name in ("a.primir", "b.PRIMIR"):
        program.save(tmp_path / name)
    loaded = pr.load(tmp_path / "a.primir")
    assert str(loaded) == str(program) and list(loaded.weights) == list(weights)
    for name, array in loaded.weights.items():
        np.testing.assert_array_equal(array, weights[name], strict=True)
        assert not array.flags.writeable
    assert (tmp_path / "a.primir").read_bytes() == (tmp_path / "b.PRIMIR").read_bytes()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space")

    (path := tmp_path / "model.primir").write_bytes(b"old")
    with pytest.raises(pr.ArgumentError, match="no array for the weight"):
        pr.parse(TEXT).save(path)
    program = pr.parse(TEXT, {"w": W})
    with pytest.raises(pr.FormatError, match=r"ends in \.primir"):
        program.save(tmp_path / "model.txt")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        program.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def file_of(header, arrays):
    return safetensors.numpy.save(arrays, header and {"primir": json.dumps(header)})


GOOD = {"version": 1, "program": TEXT}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not a whole safetensors file"),
        (file_of(GOOD, {"weights/w": W})[:-1], "not a whole safetensors file"),
        (file_of(None, {"w": W}), "no program"),
        (file_of(GOOD | {"version": 2}, {}), "format version 2"),
        (file_of([1], {}), "damaged"),
        (file_of(GOOD | {"program": "graph("}, {}), "line 1, column 7"),
        (file_of(GOOD, {}), "'weights/w' is missing"),
        (file_of(GOOD, {"weights/w": W, "extra": W}), "'extra' is not a weight"),
        (file_of(GOOD, {"weights/w": W[:1]}), "no weight 'w' of type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, contents, message):
    (path := tmp_path / "bad.primir").write_bytes(contents)
    with pytest.raises(pr.FormatError, match=f"bad.primir.*{message}"):
        pr.load(path)
