"""A seeded subset of PyTorch's OpInfo database. `tools/opinfo.py` runs all of it."""

import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import primir.torch
from tools import opinfo

ENTRIES = opinfo.entries()
SUBSET = random.Random(0).sample(sorted(ENTRIES), 60)
DIFFERENTIABLE = [
    "atan2",
    "cumprod",
    "index_add",
    "linalg.solve",
    "logsumexp",
    "nn.functional.cross_entropy",
    "nn.functional.gelu",
    "nn.functional.layer_norm",
    "take_along_dim",
    "var_mean",
]


def test_a_subset_matches_eager_mode():
    verdicts = {name: opinfo.judge(ENTRIES[name], limit=1, order=1, dynamic=False) for name in SUBSET}
    assert not {name: found for name, found in verdicts.items() if found[0] in ("wrong", "raises")}
    assert sum(verdict == "match" for verdict, *_ in verdicts.values()) >= len(SUBSET) * 400 / 677


@pytest.mark.parametrize("name", ["nn.functional.logsigmoid", "_batch_norm_with_update", "native_layer_norm"])
def test_backward_ops_that_read_what_the_forward_op_saved(name):
    assert opinfo.judge(ENTRIES[name], limit=2, order=2, dynamic=False, backend="reference")[0] == "match"


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck_and_gradgradcheck(name):
    entry = ENTRIES[name]
    samples = opinfo.samples_of(entry, dtype=torch.float64, requires_grad=True)
    args, kwargs = next(sample for sample in samples if sample[0][0].numel() > 2)
    compiled = primir.torch.compile(lambda *args: entry(*args, **kwargs), dynamic=False)
    assert gradcheck(compiled, args, fast_mode=True)
    assert gradgradcheck(compiled, args, fast_mode=True)
