import errno
import os
from collections import OrderedDict, deque, namedtuple

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from jax.flatten_util import ravel_pytree

import primir as pr

Layer = namedtuple("Layer", "weight bias")
NEST = {
    "z": [Layer(np.arange(6, dtype=np.float32).reshape(2, 3).T, None), (np.array(7, np.int32),)],
    "a": np.array([1.5], np.float16),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nest.safetensors"


def assert_same(found, expected):
    assert repr(found) == repr(expected)


def test_map_and_leaves():
    assert pr.tree.leaves({"b": [1, None], "a": 2}) == [2, 1]
    assert pr.tree.map(lambda a, b: a + b, Layer(1, [2]), Layer(3, [4])) == Layer(4, [6])
    with pytest.raises(pr.ArgumentTypeError, match="differ in structure"):
        pr.tree.map(max, [1], [1, 2])


def test_ravel_orders_as_jax_does_and_restores_dtypes():
    vector, unravel = pr.tree.ravel(NEST)
    np.testing.assert_array_equal(vector, ravel_pytree(NEST)[0])
    assert_same(unravel(vector), NEST)
    with pytest.raises(pr.ShapeError, match="as long as"):
        unravel(vector[1:])
    assert pr.tree.ravel({})[0].shape == (0,)


def test_unravel_differentiates():
    vector, unravel = pr.tree.ravel(Layer(np.float32([1, 2]), np.float32(3)))
    gradient = pr.jit(pr.grad(lambda v: pr.sum(unravel(v).weight * unravel(v).bias)))
    np.testing.assert_array_equal(gradient(vector.astype(float)), np.array([3.0, 3, 3]), strict=True)


@pytest.mark.parametrize(
    "nest",
    [
        NEST,
        np.zeros((0, 2)),
        {},
        OrderedDict(b=1, a=[2.5, True, float("nan"), (), None]),
        {1: np.ones(2, ml_dtypes.bfloat16), "1": np.array([True]), "__metadata__": np.arange(3)[::-1]},
        {"a.b": np.array(1), "a": {"b": np.array(2)}},
    ],
)
def test_save_and_load_keep_the_structure(path, nest):
    pr.tree.save(path, nest)
    assert_same(pr.tree.load(path), nest)


def test_like_supplies_classes_and_is_checked(path):
    pr.tree.save(path, NEST)
    assert type(pr.tree.load(path, like=NEST)["z"][0]) is Layer
    with pytest.raises(pr.ArgumentTypeError, match="must be nested as"):
        pr.tree.load(path, like={"z": 0})


def test_files_are_plain_safetensors(path):
    pr.tree.save(path, NEST)
    assert safetensors.numpy.load_file(path).keys() == {"a", "z.0.weight", "z.1.0"}
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    assert_same(pr.tree.load(path), {"w": np.ones(2)})


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    pr.tree.save(path, NEST)
    for unsavable in ("text", deque([1]), {(1, 2): 0}):
        with pytest.raises(pr.ArgumentTypeError, match="at 'bad'"):
            pr.tree.save(path, {"bad": unsavable})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        pr.tree.save(path, [1])
    assert_same(pr.tree.load(path), NEST)
    assert list(path.parent.iterdir()) == [path]


def test_a_save_keeps_permissions_and_links(path):
    pr.tree.save(path, 1)
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    pr.tree.save(link, 2)
    assert (pr.tree.load(path), path.stat().st_mode & 0o777) == (2, 0o600)
    with pytest.raises(FileNotFoundError, match="missing/nest"):
        pr.tree.save(path.parent / "missing/nest", 1)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-3], "not a whole safetensors file"),
        (lambda data: data.replace(b'version":"1"', b'version":"9"'), "version '9'"),
        (lambda data: data.replace(b"namedtuple", b"os.system_"), "damaged"),
    ],
)
def test_a_bad_file_is_a_format_error(path, damage, cause):
    pr.tree.save(path, NEST)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pr.FormatError, match=cause):
        pr.tree.load(path)
