"""The wheel runs a real model outside the checkout, on a machine with no compiler."""

import os
import subprocess
import sys

import numpy as np

from tests.onnx.models import minilm_feed, minilm_path, oracle
from tests.semantics.processes import ROOT


def test_the_wheel_runs_minilm(tmp_path):
    model, feed, site = minilm_path(), minilm_feed(3, 37), tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    for name, array in feed.items():
        np.save(tmp_path / name, array)

    def run(*command):
        environment = os.environ | {"PATH": "", "PYTHONPATH": str(site)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        )

    assert run(sys.executable, "-c", "import primir; print(primir.__file__)").stdout.startswith(str(site))
    inputs = [f"--input={name}={name}.npy" for name in feed]
    assert "reference" not in run(site / "bin" / "primir", "run", model, *inputs, "-o", "out.npz").stderr
    (actual,) = np.load(tmp_path / "out.npz").values()
    np.testing.assert_allclose(actual, oracle(model).run(None, feed)[0], rtol=0, atol=1e-4, strict=True)
