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


@pytest.fixture(autouse=True)
def one_thread():
    """OpenMP's threads wait for each other by spinning, which crawls when tests share the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["torch.compile", "primir.torch.compile"])
def compile(request):
    """Each of the two ways in."""
    if request.param == "torch.compile":
        return lambda function: torch.compile(function, backend="primir")
    return primir.torch.compile
