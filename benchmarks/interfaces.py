"""The fixed cost of each way into primir: a tiny problem, beside the peers' nearest equivalents."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import LeftOut
from benchmarks.kits import KITS
from benchmarks.runtimes import RUNTIMES

_X = np.linspace(-1, 1, 8, dtype=np.float32)


def _jitted(library, leaves):
    kit = KITS[library]()
    nest = {f"layer{i}": (kit.put(_X), kit.put(_X)) for i in range(leaves // 2)} or kit.put(_X)
    function = (lambda nest: [w + b for w, b in nest.values()]) if leaves > 1 else kit.tanh
    return partial(kit.compile(lambda x: function(x), None), nest)


def _plain(library):
    kit = KITS[library]()
    return partial(kit.tanh, kit.put(_X))


def _plain_grad(library):
    kit = KITS[library]()
    return partial(kit.grad(lambda x: kit.tanh(x).sum()), kit.put(_X))


def _model_file():
    import onnx

    path = Path(os.environ["PRIMIR_CACHE_DIR"], "tanh.onnx")
    text = '<ir_version: 10, opset_import: ["": 18]> g (float[n] x) => (float[n] y) { y = Tanh(x) }'
    onnx.save(onnx.parser.parse_model(text), path)
    return str(path)


def _session(library):
    return partial(RUNTIMES[library](_model_file()), {"x": _X})


def _program(library):
    import primir as pr

    return partial(pr.load(_model_file()), _X) if library == "primir" else _session(library)


def _torch_route(library, by_dynamo):
    import torch

    def function(x):
        return x.tanh()

    if library == "primir" and not by_dynamo:
        import primir.torch

        function = primir.torch.compile(function)
    elif library != "PyTorch":
        function = torch.compile(function, backend=library.lower())
    return partial(function, torch.from_numpy(_X))


def _python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def _import(library):
    return partial(_python, "-c", "import primir; primir.jit" if library == "primir" else "import numpy")


def _command_line(library):
    model = _model_file()
    inputs, output = (Path(model).with_name(name) for name in ("inputs.npz", "output.npz"))
    np.savez(inputs, x=_X)
    if library == "primir":
        return partial(_python, "-m", "primir.cli", "run", model, "--input", inputs, "-o", output)
    return partial(_python, "-P", Path(__file__).with_name("runtimes.py"), library, model, inputs, output)


# For each row, what prepares the call for a library, and the peers.
INTERFACES = {
    "`jit`, one array": (partial(_jitted, leaves=1), ["JAX"]),
    "`jit`, 20 nested arrays": (partial(_jitted, leaves=20), ["JAX"]),
    "a function outside `jit`": (_plain, ["JAX", "PyTorch"]),
    "`grad` outside `jit`": (_plain_grad, ["JAX", "PyTorch"]),
    "`Program`": (_program, ["ONNX Runtime"]),
    "`InferenceSession`": (_session, ["ONNX Runtime"]),
    "`torch.compile`": (partial(_torch_route, by_dynamo=True), ["Inductor"]),
    "`primir.torch.compile`": (partial(_torch_route, by_dynamo=False), ["Inductor"]),
    "`import primir`, against NumPy alone": (_import, ["NumPy"]),
    "`primir run`, against a script": (_command_line, ["ONNX Runtime"]),
}


def prepare_interface(library, row):
    prepare, peers = INTERFACES[row]
    if library not in ("primir", *peers):
        raise LeftOut("it is no peer of this row")
    return prepare(library)
