import numpy as np
import pytest

import primir as pr
from tests.onnx.models import MINILM_SIZES, minilm_feed, minilm_path, oracle


@pytest.fixture(scope="module")
def minilm():
    return pr.load(minilm_path())


def test_one_compilation_matches_onnx_runtime_at_every_size(minilm):
    session = oracle(minilm_path())
    for size in MINILM_SIZES:
        feed = minilm_feed(*size)
        np.testing.assert_allclose(minilm(**feed), session.run(None, feed)[0], rtol=0, atol=1e-4, strict=True)
    assert minilm.compilations == 1


def test_shape_arithmetic_is_folded_away(minilm):
    assert not {"concat", "bind_size"} & {op.name for op in minilm.ops}


def test_weights_keep_their_names_and_are_read_only(minilm):
    table = minilm.weights["embeddings.word_embeddings.weight"]
    assert table.shape == (30522, 384)
    assert table.flags.aligned and not table.flags.writeable
