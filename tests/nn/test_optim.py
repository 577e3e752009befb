import ml_dtypes
import numpy as np
import pytest
import torch

import primir as pr

TORCH = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def arrays(rng, dtype=np.float64):
    return {"bias": np.asarray(rng.normal(), dtype), "layers": [rng.normal(size=(3, 5)).astype(dtype)]}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {}),
        ("sgd", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("sgd", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
        ("adam", {}),
        ("adam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.2, "amsgrad": True}),
        ("adamw", {}),
        ("adamw", {"lr": 0.1, "weight_decay": 0.3, "maximize": True}),
    ],
)
def test_steps_match_torch(name, options):
    rng = np.random.default_rng(0)
    params, optimizer = arrays(rng), getattr(pr.optim, name)(**options)
    tensors = [torch.tensor(x) for x in pr.tree.leaves(params)]
    oracle, state, update = TORCH[name](tensors, **options), optimizer.init(params), pr.jit(optimizer.update)
    for _ in range(6):
        grads = arrays(rng)
        for tensor, gradient in zip(tensors, pr.tree.leaves(grads)):
            tensor.grad = torch.tensor(gradient)
        oracle.step()
        params, state = update(params, grads, state)
        for found, expected in zip(pr.tree.leaves(params), tensors):
            np.testing.assert_allclose(found, expected, rtol=1e-13)
    assert update.compilations == 1


def test_a_schedule_sees_the_number_of_earlier_updates():
    optimizer, x = pr.optim.sgd(lambda step: 0.5**step), np.float32(0)
    state, path = optimizer.init(x), []
    for _ in range(3):
        x, state = optimizer.update(x, np.float32(-1), state)
        path.append(x)
    np.testing.assert_array_equal(path, np.float32([1, 1.5, 1.75]), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_parameters_and_state_keep_their_types(dtype):
    optimizer, x = pr.optim.adam(lambda step: 0.25 / (step + 1), eps=1e-20), np.ones(2, dtype)
    state = optimizer.init(x)
    # The square of this gradient is 0 in float16.
    y, after = optimizer.update(x, np.array([1e-4, 0]), state)
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(float), [0.75, 1], rtol=2e-7)
    assert pr.tree.map(np.result_type, after) == pr.tree.map(np.result_type, state)


def test_every_op_has_the_optimize_role():
    optimizer, params = pr.optim.adamw(lambda step: 1 / (step + 1)), arrays(np.random.default_rng(0))

    def update(params, grads, state):
        return optimizer.update(params, pr.optim.clip_by_global_norm(grads, 1.0), state)

    program = pr.trace(update, params, params, optimizer.init(params))
    assert {op.op_role for op in program.ops} == {"optimize"}


@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping_matches_torch(limit):
    grads = arrays(np.random.default_rng(0), np.float32)
    tensors = [torch.tensor(x) for x in pr.tree.leaves(grads)]
    for tensor in tensors:
        tensor.grad = tensor.clone()
    norm = torch.nn.utils.clip_grad_norm_(tensors, limit)
    np.testing.assert_allclose(pr.optim.global_norm(grads), norm, rtol=1e-6)
    for found, tensor in zip(pr.tree.leaves(pr.optim.clip_by_global_norm(grads, limit)), tensors):
        np.testing.assert_allclose(found, tensor.grad.numpy(), rtol=1e-6, strict=True)


def test_a_run_resumes_exactly(tmp_path):
    optimizer = pr.optim.adam(0.1)

    @pr.jit
    def step(x, state, key):
        key, noise = pr.random.split(key)
        return *optimizer.update(x, x + pr.random.normal(noise, x.shape), state), key

    x = np.ones(5, np.float32)
    run = step(*step(x, optimizer.init(x), pr.random.key(0)))
    pr.tree.save(tmp_path / "run.safetensors", run)
    np.testing.assert_equal(step(*pr.tree.load(tmp_path / "run.safetensors")), step(*run))
    assert step.compilations == 1


ADAM, PARAMS = pr.optim.adam(), {"w": np.ones(3)}


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: pr.optim.sgd(-1), "lr"),
        (lambda: pr.optim.sgd(nesterov=True), "momentum"),
        (lambda: pr.optim.adam(betas=(0.9, 1)), "betas"),
        (lambda: ADAM.init({"count": np.arange(2)}), "params.count"),
        (lambda: ADAM.update(PARAMS, {"v": np.ones(3)}, ADAM.init(PARAMS)), "gradient must be nested"),
        (lambda: ADAM.update(PARAMS, {"w": np.ones(1)}, ADAM.init(PARAMS)), "gradient of params.w"),
        (lambda: ADAM.update(PARAMS, PARAMS, pr.optim.sgd().init(PARAMS)), "this optimiser's init"),
    ],
)
def test_bad_arguments_name_the_cause(function, cause):
    with pytest.raises(pr.Error, match=cause):
        function()
