import warnings

import pytest
import torch

import primir.torch


@pytest.fixture(autouse=True)
def nothing_falls_back():
    """A test that expects PyTorch to run something says so with `pytest.warns`."""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", primir.torch.FallbackWarning)
        yield
    torch.compiler.reset()


@pytest.fixture(params=["torch.compile", "primir.torch.compile"])
def compile(request):
    """Each of the two ways in."""
    if request.param == "torch.compile":
        return lambda function: torch.compile(function, backend="primir")
    return primir.torch.compile
