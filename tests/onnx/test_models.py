"""Tiny configurations of well-known models. `python -m tools.check_models` checks the full-size ones."""

from functools import partial

import pytest
import torch

import primir as pr
from benchmarks.models import MODELS, dynamic_axes, images, spectrograms, tokens_and_cache
from tools.check_models import TOLERANCE, by_torch, largest_error, reference_kernels

IMAGE_SIZES = [(1, 1, 1), (3, 17, 40), (2, 33, 38)]
CASES = {
    "ResNet-18": (images, IMAGE_SIZES),
    "MobileNetV3-small": (images, IMAGE_SIZES),
    "ViT": (images, [(1,), (2,)]),
    "DistilGPT-2": (
        partial(tokens_and_cache, layers=1, heads=2, head_width=12),
        [(1, 4, 0), (1, 1, 4), (3, 1, 0), (2, 5, 7)],
    ),
    "Whisper-tiny encoder": (spectrograms, [(1,), (2,)]),
}


def export(network, feed, path):
    """By tracing, which takes a tenth of the time of the exporter that makes the full-size files."""
    example = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(
        network, example, path, input_names=list(feed), dynamic_axes=dynamic_axes(feed), dynamo=False
    )


@pytest.mark.filterwarnings(
    "ignore:Exporting aten", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
@pytest.mark.parametrize("name", CASES)
def test_one_native_compilation_matches_pytorch_at_every_size(name, tmp_path):
    feed, sizes = CASES[name]
    network, feeds = MODELS[name].network(reduced=True), [feed(*size) for size in sizes]
    export(network, feeds[-1], tmp_path / "model.onnx")
    program = pr.load(tmp_path / "model.onnx")
    assert largest_error(program, partial(by_torch, network), feeds) <= TOLERANCE
    assert program.compilations == 1
    assert not reference_kernels(program)
