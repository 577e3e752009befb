"""The standard's node tests: all of them on the reference back end, and a seeded sample natively."""

import random
import re

import pytest

from tests.onnx.node_cases import cases, cause_of, check

# docs/models.md gives the causes.
KNOWN_FAILURES = re.compile(
    r"image_decoder|tfidfvectorizer|dequantizepacked|melweightmatrix|ai_onnx_ml|momentum|adagrad|adam"
    r"|bernoulli|training_dropout(_default)?(_mask)?$"
    r"|logsoftmax_small_log_probability.*expanded|attention_4d_causal_fp16_expanded|dft_inverse"
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


@pytest.fixture(scope="module")
def expected_to_pass():
    return [case for case in cases() if not KNOWN_FAILURES.search(case.name)]


def failures(chosen, backend):
    found = {}
    for case in chosen:
        try:
            check(case, backend)
        except Exception as error:
            found[case.name] = cause_of(error)
    return found


def test_all_on_the_reference(expected_to_pass):
    assert len(expected_to_pass) > 1000
    assert failures(expected_to_pass, "reference") == {}


def test_a_sample_natively(expected_to_pass):
    assert failures(random.Random(0).sample(expected_to_pass, 100), "cpu") == {}
