"""Inputs are only read, outputs are the caller's, dropped code is freed, and saves are whole."""

import gc
import resource
import signal
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import primir as pr
from tests.fuzz.machines import fenced
from tests.semantics.processes import in_new_process

X = np.random.default_rng(0).normal(size=(300, 64))
MAPS = Path("/proc/self/maps")


class Foreign:
    """Another library's tensor, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_inputs_may_be_foreign_unaligned_or_write_protected(backend):
    step = pr.jit(lambda x: x.at[np.array([0, 0])].add(1.0), shapes={"x": "n, m"}, backend=backend)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    expected = X.copy()
    np.add.at(expected, [0, 0], 1.0)
    for given in (Foreign(X), Foreign(X.T.copy().T), unaligned, fenced(X, at_end=True)):
        np.testing.assert_array_equal(step(given), expected)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_outputs_share_memory_with_nothing(backend):
    def function(x):
        y = x + 1
        return x, x.T, y, y, y.reshape(-1), X, pr.zeros_like(x), x[x > 0]

    step = pr.jit(function, backend=backend)
    inputs = [X * scale for scale in (1, 2, 3)]
    results = list(map(step, inputs))
    for x, outputs in zip(inputs, results):
        for y, expected in zip(outputs, function(x), strict=True):
            np.testing.assert_array_equal(y, expected)
            y[...] = np.nan
    assert not np.isnan([X, *inputs, step(X)[5]]).any()


def test_a_view_keeps_its_outputs_memory_from_being_used_again():
    step = pr.jit(lambda x: x + 1)
    kept = [step(X)[1:], memoryview(step(X)), np.from_dlpack(step(X))]
    for _ in range(5):
        step(-X)
    assert all(np.array_equal(np.asarray(y)[-1], X[-1] + 1) for y in kept)


def test_a_call_that_fails_keeps_no_reference():
    step, index = pr.jit(lambda x, i: x[i]), np.array([300])
    before = sys.getrefcount(index)
    for _ in range(20):
        with pytest.raises(IndexError):
            step(X, index)
    gc.collect()
    assert sys.getrefcount(index) == before


def test_a_dropped_program_frees_its_weights():
    program = pr.trace(lambda x: x @ X, X.T)
    program(X.T)
    weight = weakref.ref(*program.weights.values())
    del program
    gc.collect()
    assert weight() is None


def growth_per_cycle(cycles):
    """Kilobytes per compile and drop, in the second half of the cycles."""

    def peak_after(scales):
        for scale in scales:
            assert pr.jit(lambda x, scale=scale: x * scale)(1.0) == scale
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, MAPS.read_text().count("\n")

    half = cycles // 2
    (memory, maps), (later, later_maps) = peak_after(range(half)), peak_after(range(half, cycles))
    return (later - memory) / half, (later_maps - maps) / half


@pytest.mark.skipif(not MAPS.exists(), reason="it counts mappings in /proc")
def test_a_dropped_function_frees_its_code():
    kilobytes, mappings = in_new_process(growth_per_cycle, 300)
    assert kilobytes < 8 and mappings < 0.5


def save_on_a_full_disk(path):
    program = pr.trace(lambda x: x @ X, X.T)
    program.save(path)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    with pytest.raises(OSError, match="too large"):
        pr.trace(lambda x: x @ (2 * X), X.T).save(path)
    # The code cache is on the same disk.
    return np.allclose(pr.load(path)(X.T), X.T @ X)


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    assert in_new_process(save_on_a_full_disk, str(tmp_path / "model.primir"), PRIMIR_CACHE_DIR=tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["model.primir"]
