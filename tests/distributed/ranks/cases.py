"""What the scripts here share. Each is started by mpiexec, and runs its cases on every rank."""

import sys
from contextlib import contextmanager

import numpy as np

import primir as pr
import primir.distributed as dist

RANK, SIZE = dist.rank(), dist.world_size()


def normal(seed, *shape, dtype=np.float64):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_same(actual, expected, tolerance=1e-11):
    def compare(a, b):
        assert type(a) is np.ndarray and (a.shape, a.dtype) == (np.shape(b), np.asarray(b).dtype), (a, b)
        np.testing.assert_allclose(a.astype(float), np.asarray(b, float), rtol=tolerance, atol=tolerance)

    pr.tree.map(compare, actual, expected)


def interpreted(function, **options):
    """For the cases that are about the transform, and need no compiler."""
    return pr.jit(function, backend="reference", **options)


@contextmanager
def raises(kind, *phrases):
    try:
        yield
    except kind as error:
        assert isinstance(error, pr.Error) and all(phrase in str(error) for phrase in phrases), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def run(namespace):
    """Runs the cases that the command line names, or else all."""
    for name in sys.argv[1:] or [name for name in namespace if name.startswith("case_")]:
        namespace[name]()
        dist.barrier()
        if RANK == 0:
            print("passed", name, flush=True)
