"""The models that tools/make_paddle_fixtures.py saved, and changed copies of them."""

import json
import shutil
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent.parent / "paddle_models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))


def calls(name):
    """For each call, Paddle's inputs, outputs and gradients by their names."""
    found = {}
    with np.load(FOLDER / f"{name}.npz") as archive:
        for key, array in archive.items():
            call, _, value = key.partition("/")
            found.setdefault(call, {})[value] = array
    return list(found.values())


def assert_matches(program, call):
    results = program(*(call[port.name] for port in program.inputs))
    for port, y in zip(program.outputs, results if isinstance(results, tuple) else [results], strict=True):
        wanted = call[port.name]
        scale = np.abs(wanted[np.isfinite(wanted)], dtype=float).max(initial=0)
        np.testing.assert_allclose(y, wanted, rtol=0, atol=1e-5 * scale, err_msg=port.name, strict=True)


def document(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def ops_of(model):
    return model["program"]["regions"][0]["blocks"][0]["ops"]


def copy(name, folder, model=None):
    """The path of a copy in `folder`, with `model` as its program if that is given."""
    for path in FOLDER.glob(f"{name}.[jp]*"):
        shutil.copy(path, folder)
    if model is not None:
        (folder / f"{name}.json").write_text(json.dumps(model))
    return folder / f"{name}.json"
