"""The suites. Each is a list of events: the contenders for a few rows, which share their processes."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import runtimes
from benchmarks.harness import Contender, arrays_in
from benchmarks.kits import KITS
from benchmarks.models import MODELS
from benchmarks.workloads import MATMULS, ROWS, VARIATIONS

_WORKLOADS = ROWS | VARIATIONS | MATMULS
_PEERS = ("JAX", "PyTorch", "Inductor")


@dataclass
class Case:
    arguments: tuple
    """For the contenders' `prepare`."""
    flops: float = 0
    """In float32. One in float64 counts twice."""
    bytes_read: int = 0


@dataclass
class Event:
    contenders: list[Contender]
    cases: dict[str, Case]
    costly: dict[Contender, str] = field(default_factory=dict)
    """Contenders that run only on request, each with the reason."""
    settings: dict = field(default_factory=dict)


# Functions.


def _nest_map(function, nest):
    if isinstance(nest, dict):
        return {key: _nest_map(function, part) for key, part in nest.items()}
    return (
        type(nest)(_nest_map(function, x) for x in nest) if isinstance(nest, list | tuple) else function(nest)
    )


def _compiled(library, form, row):
    kit, workload = KITS[library](), _WORKLOADS[row]
    return kit.compile(workload.forms[form](kit), workload.shapes), partial(_nest_map, kit.put)


def prepare_workload(library, form, row):
    function, put = _compiled(library, form, row)
    return partial(function, *put(_WORKLOADS[row].arguments()))


def _workload_case(row):
    workload = _WORKLOADS[row]
    arrays = arrays_in(workload.arguments())
    flops = workload.flops * (2 if arrays[0].dtype == np.float64 else 1)
    return Case((row,), flops, sum(array.nbytes for array in arrays))


def _contenders(libraries, forms, prepare):
    return [
        Contender(library, partial(prepare, library, form), form if len(forms) > 1 else "")
        for library in libraries
        for form in forms
    ]


def _workload_event(row):
    workload = _WORKLOADS[row]
    contenders = _contenders(("primir", *_PEERS), workload.forms, prepare_workload)
    inductor = [contender for contender in contenders if contender.library == "Inductor"]
    if row in VARIATIONS:
        costly = dict.fromkeys(inductor, "its compile time is spent on the main rows")
    elif workload.inductor_forms == ():
        costly = dict.fromkeys(inductor, "it would compile each step of the loop")
    else:
        tried = workload.inductor_forms or ("",)
        costly = {c: "only its likeliest form is compiled" for c in inductor if c.form not in tried}
    return Event(contenders, {row: _workload_case(row)}, costly)


def _family(name):
    return lambda: [_workload_event(row) for row, workload in ROWS.items() if workload.family == name]


def _matmuls():
    contenders = _contenders(("primir", "NumPy", "PyTorch"), ["plain"], prepare_workload)
    cases = {row: _workload_case(row) for row in MATMULS}
    return [Event(contenders, cases, settings={"rounds": 5, "round_seconds": 0.03})]


def prepare_changing_sizes(library, form, row):
    """200 steps of gradient descent, on 50 batch sizes up to the row's own."""
    gradient, put = _compiled(library, form, row)
    start, points = _WORKLOADS[row].arguments()
    sizes = np.random.default_rng(0).choice(np.arange(32, len(points)), 50, replace=False)
    start, batches = put(start), put([points[:size] for size in sizes])

    def train(params=start):
        for batch in 4 * batches:
            grads = gradient(params, batch)
            params = [(w - 1e-3 * dw, b - 1e-3 * db) for (w, b), (dw, db) in zip(params, grads)]
        return arrays_in(params)

    return train


def _changing_sizes():
    contenders = _contenders(("primir", *_PEERS), ROWS["Burgers"].forms, prepare_changing_sizes)
    costly = {
        contender: "it compiles once for each of the 50 sizes"
        for contender in contenders
        if contender.library == "Inductor" or (contender.library, contender.form) == ("JAX", "grad")
    }
    return [
        Event(contenders, {"Burgers, 200 steps over 50 sizes": Case(("Burgers",))}, costly, {"rounds": 0})
    ]


# Models.


def _transformer_cost(layers, width, batch, length, past=0, vocabulary=0):
    weights = 12 * layers * width**2 + vocabulary * width
    flops = batch * length * (2 * weights + 4 * layers * width * (past + length))
    return flops, 4 * (weights + 2 * layers * batch * past * width)


# The flops and the bytes read. Convolutions count as direct ones, on 224 x 224 images.
_COSTS = {
    "MiniLM": partial(_transformer_cost, 6, 384),
    "ResNet-18": lambda batch: (batch * 3_628_146_688, 4 * 11_689_512),
    "MobileNetV3-small": lambda batch: (batch * 113_020_800, 4 * 2_542_856),
    "ViT": lambda batch: _transformer_cost(12, 768, batch, 197),
    "DistilGPT-2": partial(_transformer_cost, 6, 768, vocabulary=50257),
    "Whisper-tiny encoder": lambda batch: _transformer_cost(4, 384, batch, 1500),
}


@cache
def _loaded(library, path):
    return runtimes.RUNTIMES[library](str(path))


def prepare_model(library, path, name, size):
    feed = MODELS[name].feed(*size)
    # The first call loads the file.
    return lambda: _loaded(library, path)(feed)


def _model_event(name, sizes):
    model = MODELS[name]
    paths = dict.fromkeys(["primir", "ONNX Runtime"], model.onnx_path())
    if model.paddle:
        paths["Paddle Inference"] = model.paddle_path()
    contenders = [
        Contender(library, partial(prepare_model, library, path)) for library, path in paths.items()
    ]
    cases = {f"{name}, {label}": Case((name, size), *_COSTS[name](*size)) for label, size in sizes.items()}
    return Event(contenders, cases, settings={"tolerance": 1e-4})


def _minilm():
    return [_model_event("MiniLM", {"{}×{}".format(*size): size for size in MODELS["MiniLM"].sizes})]


def _convolutions():
    return [
        _model_event(name, {"batch 1": (1,), "batch 8": (8,)}) for name in ("ResNet-18", "MobileNetV3-small")
    ]


def _other_models():
    return [
        _model_event("ViT", {"batch 1": (1,)}),
        _model_event("DistilGPT-2", {"32 tokens, empty cache": (1, 32, 0), "1 token after 128": (1, 1, 128)}),
        _model_event("Whisper-tiny encoder", {"batch 1": (1,)}),
    ]


def prepare_start_up(library, path, warm):
    scratch = Path(os.environ["PRIMIR_CACHE_DIR"])
    inputs, output = scratch / "inputs.npz", scratch / "output.npy"
    np.savez(inputs, **MODELS["MiniLM"].feed(1, 32))

    def start():
        cache_folder = scratch if warm else tempfile.mkdtemp(dir=scratch)
        command = [sys.executable, "-P", runtimes.__file__, library, path, inputs, output]
        subprocess.run(command, env=os.environ | {"PRIMIR_CACHE_DIR": str(cache_folder)}, check=True)
        return np.load(output)

    return start


def _start_up():
    path = MODELS["MiniLM"].onnx_path()
    contenders = [
        Contender(name, partial(prepare_start_up, name, path)) for name in ("primir", "ONNX Runtime")
    ]
    cases = {"MiniLM start-up, warm cache": Case((True,)), "MiniLM start-up, cold": Case((False,))}
    return [Event(contenders, cases, settings={"rounds": 5, "round_seconds": 0})]


SUITES = {
    "derivatives": _family("derivative training"),
    "chains": _family("fused chains"),
    "small": _family("small calls and loops"),
    "transformer": _family("transformer training"),
    "sizes": _changing_sizes,
    "minilm": _minilm,
    "startup": _start_up,
    "convolution": _convolutions,
    "models": _other_models,
    "matmul": _matmuls,
    "variations": lambda: list(map(_workload_event, VARIATIONS)),
}
