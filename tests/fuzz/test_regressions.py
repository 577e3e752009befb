"""The faults that random programs and review have found, each with its right value."""

import numpy as np
import pytest

import primir as pr


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_long_segment_sum_is_blocked(backend):
    x, segments = np.full(10**6, 1 / 255, np.float32), np.zeros(10**6, int)
    totals = pr.jit(lambda x, segments: pr.segment_sum(x, segments, 2), backend=backend)(x, segments)
    np.testing.assert_allclose(totals, [10**6 / 255, 0], rtol=1e-4)
