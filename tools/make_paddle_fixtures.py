"""Saves the small Paddle models of tests/paddle_models, with what Paddle itself computes for them.

    pip install paddlepaddle
    python tools/make_paddle_fixtures.py [NAME ...]

NAME.npz holds `CALL/INPUT` and `CALL/OUTPUT` for each call. For some models it also holds `CALL/X_grad`, the
gradient of the first output's sum by an input or a parameter.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.static import InputSpec
from paddle_fixtures import control, networks, operators

FOLDER = Path(__file__).parent.parent / "tests" / "paddle_models"
CASES = {case.model.__name__.lower(): case for case in [*networks.CASES, *control.CASES, *operators.CASES]}


def randomised(layer, rng):
    """Fresh layers have biases of 0 and scales of 1, which would hide a mix-up."""
    for name, p in layer.state_dict().items():
        low, high = (0.5, 1.5) if "variance" in name else (-0.6, 0.6)
        p.set_value(rng.uniform(low, high, p.shape).astype(p.numpy().dtype))
    layer.eval()
    return layer


def expected(model, inputs, gradients):
    tensors = {name: paddle.to_tensor(x, stop_gradient=x.dtype.kind != "f") for name, x in inputs.items()}
    outputs = paddle.utils.flatten(model(*tensors.values()))
    arrays = inputs | {f"fetch_name_{i}": y.numpy() for i, y in enumerate(outputs)}
    if gradients:
        outputs[0].sum().backward()
    for name in gradients:
        source = tensors[name] if name in tensors else next(p for p in model.parameters() if p.name == name)
        arrays[f"{name}_grad"] = source.grad.numpy()
        source.clear_gradient()
    return arrays


def save(name, case, folder):
    rng = np.random.default_rng(0)
    with paddle.utils.unique_name.guard():
        model = randomised(case.model(), rng) if isinstance(case.model, type) else case.model
        arrays = {}
        for call, sizes in enumerate(case.calls):
            inputs = {key: given.draw(sizes, rng) for key, given in case.inputs.items()}
            arrays |= {f"{call}/{key}": x for key, x in expected(model, inputs, case.gradients).items()}
        specs = [InputSpec(given.declared, given.dtype, key) for key, given in case.inputs.items()]
        paddle.jit.save(model, str(folder / name), specs)
    np.savez_compressed(folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        save(name, CASES[name], FOLDER)
