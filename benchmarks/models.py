"""Model files with dynamic axes, and inputs for them. Files are made once, in the user's cache folder.

    from benchmarks.models import MODELS
    model = MODELS["ResNet-18"]
    pr.load(model.onnx_path())(**model.feed(8, 224, 224))

`python -m benchmarks.models [NAME ...]` makes the files and prints their paths.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

FOLDER = platformdirs.user_cache_path("primir-benchmarks")


def images(batch, height=224, width=224):
    return {"image": np.random.default_rng(batch).standard_normal((batch, 3, height, width), np.float32)}


def spectrograms(batch):
    return {"features": np.random.default_rng(batch).uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)}


def sentences(batch, length):
    ids = np.random.default_rng([batch, length]).integers(0, 30522, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def tokens_and_cache(batch, length, past, layers=6, heads=12, head_width=64):
    rng = np.random.default_rng([batch, length, past])
    names = [f"past_{kind}_{layer}" for layer in range(layers) for kind in ("key", "value")]
    return {
        "input_ids": rng.integers(0, 50257, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        **{name: rng.standard_normal((batch, heads, past, head_width), np.float32) / 2 for name in names},
    }


_DYNAMIC_AXES = {
    "image": {0: "batch", 2: "height", 3: "width"},
    "features": {0: "batch"},
    "input_ids": {0: "batch", 1: "length"},
    "attention_mask": {0: "batch", 1: "total"},
    "past": {0: "batch", 2: "past"},
}


def dynamic_axes(feed):
    return {name: _DYNAMIC_AXES["past" if name.startswith("past") else name] for name in feed}


def _export_onnx(network, example, path):
    """The axes that the network leaves free stay dynamic. No size of `example` may be 0 or 1."""
    import torch

    arguments = tuple(map(torch.from_numpy, example.values()))
    shapes = torch.export.ShapesCollection()
    for argument, axes in zip(arguments, dynamic_axes(example).values()):
        shapes[argument] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    torch.onnx.export(
        network,
        arguments,
        path,
        input_names=list(example),
        dynamic_shapes=shapes.dynamic_shapes(network, arguments),
        external_data=False,
        verbose=False,
    )


def _made(folder, make, *arguments):
    """Each file is made in a process of its own, which keeps the frameworks out of this one and apart."""
    if not folder.exists():
        print(f"making {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(make, draft, *arguments).result()
            draft.rename(folder)
    return folder


@dataclass(frozen=True)
class Downloaded:
    repository: str
    file: str
    feed: Callable[..., dict]
    sizes: list[tuple]
    """Arguments of `feed`."""
    paddle = None

    def onnx_path(self):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.repository, self.file))


@dataclass(frozen=True)
class Exported:
    source: str
    """A function of `networks`."""
    feed: Callable[..., dict]
    sizes: list[tuple]
    """Arguments of `feed`. The last is the example for the export."""
    paddle: str | None = None
    """The same network in `paddle.vision.models`."""

    def network(self, reduced=False):
        import torch

        from benchmarks import networks

        torch.manual_seed(0)
        return getattr(networks, self.source)(reduced).eval()

    def onnx_path(self):
        return _made(FOLDER / self.source, self._export) / "model.onnx"

    def paddle_path(self):
        """It has the ONNX file's weights, so that their results can be compared."""
        weights = self.onnx_path().with_name("weights.npz")
        return _made(FOLDER / f"{self.source}_paddle", self._export_paddle, weights) / "model.json"

    def _export(self, folder):
        network = self.network()
        _export_onnx(network, self.feed(*self.sizes[-1]), folder / "model.onnx")
        if self.paddle:
            np.savez(folder / "weights.npz", *(w.numpy() for w in network.state_dict().values() if w.ndim))

    def _export_paddle(self, folder, weights):
        import paddle

        network = getattr(paddle.vision.models, self.paddle)()
        for parameter, array in zip(network.state_dict().values(), np.load(weights).values(), strict=True):
            parameter.set_value(array.T.copy() if array.ndim == 2 else array)
        network.eval()
        spec = paddle.static.InputSpec([None, 3, None, None], "float32", "image")
        paddle.jit.save(network, str(folder / "model"), [spec])


_IMAGE_SIZES = [(1, 224, 224), (8, 224, 224), (1, 33, 65), (3, 160, 201)]
MODELS = {
    "MiniLM": Downloaded(
        "Xenova/all-MiniLM-L6-v2",
        "onnx/model.onnx",
        sentences,
        [(1, 8), (1, 32), (1, 128), (8, 128), (1, 512)],
    ),
    "ResNet-18": Exported("resnet18", images, _IMAGE_SIZES, "resnet18"),
    "MobileNetV3-small": Exported("mobilenet_v3_small", images, _IMAGE_SIZES, "mobilenet_v3_small"),
    "ViT": Exported("vit", images, [(1,), (3,), (2,)]),
    "DistilGPT-2": Exported("distilgpt2", tokens_and_cache, [(1, 32, 0), (1, 1, 128), (1, 1, 0), (2, 5, 7)]),
    "Whisper-tiny encoder": Exported("whisper_encoder", spectrograms, [(1,), (3,), (2,)]),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        model = MODELS[name]
        print(name, model.onnx_path(), *([model.paddle_path()] if model.paddle else []), flush=True)
