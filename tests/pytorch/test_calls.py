"""Sizes, memory, state and random numbers behave as in eager mode."""

import collections
import copy
import functools
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from pytorch.compare import assert_alike, randn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import primir.torch
from primir.torch import FallbackWarning


def on_reference(function):
    return primir.torch.compile(function, backend="reference")


@pytest.mark.parametrize("first", [(1, 1, 1), (3, 3, 3)])
def test_one_compilation_serves_every_size(first):
    def function(a, b):
        y = torch.softmax(a @ b / a.shape[1] ** 0.5, -1).t().reshape(-1)
        return (y * torch.arange(y.shape[0]) + a.mean()).sum()

    compiled = primir.torch.compile(function)
    for n, k, m in (first, (2, 5, 7), (4, 1, 4), (1, 6, 2)):
        assert_alike(compiled, function, randn(n, k), randn(k, m))
    assert compiled.compilations == compiled.traces[0].function.compilations == 1


def test_one_compilation_serves_convolution_and_attention():
    convolution = torch.nn.Conv1d(2, 4, 1).double()
    attention = torch.nn.MultiheadAttention(4, 2, batch_first=True).double()

    def function(x):
        tokens = convolution(x).transpose(1, 2)
        return attention(tokens, tokens, tokens)

    compiled = on_reference(function)
    for batch, length in [(1, 1), (20, 3), (2, 2)]:
        assert_alike(compiled, function, randn(batch, 2, length))
    assert compiled.compilations == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze() * 2,
        lambda x: x * 2 if x.shape[0] > 2 else x * 3,
        lambda x: x * len(x),
        lambda x: (x[1:4] * 2, x[2:] + 1, x[-3:] + 1, x[:-2] + 1),
        lambda x: torch.stack([part.sum() for part in x.split(2)]),
        lambda x: x + x.t(),
    ],
)
def test_what_a_capture_assumes_of_sizes_is_checked(function):
    compiled = on_reference(function)
    for shape in [(1, 1), (3, 3), (1, 3), (5, 1), (0, 1), (2, 2)]:
        assert_alike(compiled, function, randn(*shape))


def test_dynamic_sizes_and_numbers(compile):
    def function(x, scale, count):
        return (x[:count] * scale).reshape(-1).cumsum(0), x.shape[0] + count

    compiled = compile(function)
    for n in range(3, 8):
        assert_alike(compiled, function, torch.randn(2 * n, 3), n / 7, n)
    assert getattr(compiled, "compilations", 2) == 2


def writes_through_views(x):
    y = x * 1
    row, flat = y[1], y.view(-1)
    row += x[0]
    flat[::2] *= 2
    y.diagonal().zero_()
    y.t()[1:].sub_(x[:, 0])
    y[None].squeeze_(0).narrow(0, 2, 1).copy_(x[0].cos())
    y[y < -1] = 5
    return y.sin(), row.clone()


def writes_to_out(x):
    with torch.no_grad():
        return torch.add(x, 1, out=torch.empty(0, dtype=x.dtype)), torch.cumsum(x, 0, out=torch.zeros_like(x))


@pytest.mark.parametrize("function", [writes_through_views, writes_to_out])
def test_in_place_ops(compile, function):
    assert_alike(compile(function), function, randn(3, 3))


def test_writes_to_inputs_reach_the_caller(compile):
    def step(w, history, x):
        history[0] += x.detach()
        with torch.no_grad():
            w.mul_(0.5)
        return (w * x * history[0]).sum()

    assert_alike(compile(step), step, randn(3), torch.ones(2, 3, dtype=torch.float64), randn(3))


def test_a_write_to_an_input_joins_its_history(compile):
    scale = compile(lambda h, w: h.mul_(w).sum())

    def function(x, w, scale=scale):
        h = x * 2
        return scale(h, w), h

    assert_alike(function, lambda x, w: function(x, w, lambda h, w: h.mul_(w).sum()), randn(3), randn(3))


def test_results_share_memory_as_in_eager_mode(compile):
    def function(x):
        y = x.t() * 2
        return x.view(-1)[1:], y, y[0], x

    x = torch.ones(2, 3)
    tail, y, row, same = compile(function)(x)
    tail.zero_()
    row.zero_()
    assert same is x and x.sum() == 1 and y.sum() == 8 and y.stride() == (1, 3)


LAYOUTS = {
    "transposed": lambda x: x.transpose(0, 2),
    "sliced": lambda x: x[1:, ::2],
    "expanded": lambda x: x[:1].expand(2, 3, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(compile, layout):
    def function(x):
        return x.contiguous().add_(1).sum(0)

    x = torch.randn(2, 3, 4)
    before = x.clone()
    assert_close(compile(function)(LAYOUTS[layout](x)), function(LAYOUTS[layout](x)))
    assert_close(x, before)


def test_tensors_cross_without_copies():
    compiled = primir.torch.compile(lambda x: x * 2)
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    compiled(x)
    ((runner, _),) = compiled.traces[0].function._made.values()
    native, crossed = runner.shortcut, []
    runner.shortcut = lambda arrays: crossed.extend([*arrays, *native(arrays)]) or crossed[1:]
    y = compiled(x)
    assert [array.ctypes.data for array in crossed] == [x.data_ptr(), y.data_ptr()]
    assert_close(y, x * 2, check_stride=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int32, torch.uint8, torch.bool])
def test_dtypes_promote_as_in_pytorch(dtype):
    def function(x):
        return x + x, x * 1.5, x / 2, x > 0.5, x.sum(), x + torch.tensor(2), x * torch.tensor([0.5, 1, 2])

    assert_alike(on_reference(function), function, torch.tensor([0, 1, 7]).to(dtype))


def test_autocast():
    layer, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    compiled = on_reference(layer)
    assert compiled(x).dtype is torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(x), layer(x))
        assert_close(compiled(x), layer(x))


def test_batch_norm_modes_and_no_grad(compile):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    compiled = compile(twin := copy.deepcopy(model))
    for training, mode in [(True, torch.enable_grad), (True, torch.no_grad), (False, torch.inference_mode)]:
        x = torch.randn(5, 3)
        with mode():
            actual, expected = compiled.train(training)(x), model.train(training)(x)
        assert_close(actual, expected)
        assert actual.requires_grad == expected.requires_grad
        assert_close(twin.state_dict(), model.state_dict())


def test_a_switch_of_the_grad_mode_outlasts_the_call(compile):
    def function(x):
        y = x * 2
        torch.set_grad_enabled(False)
        return y

    with torch.enable_grad():
        assert compile(function)(randn(2)).requires_grad and not torch.is_grad_enabled()


def test_dropout_follows_the_seed(compile):
    dropout = compile(lambda x: (torch.dropout(x, 0.25, True), torch.dropout(x, 0.25, True)))
    x = torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    (first, second), (later, _) = dropout(x), dropout(x)
    torch.manual_seed(1)
    assert dropout(x)[0].equal(first) and not first.equal(second) and not first.equal(later)
    assert abs((first == 0).float().mean() - 0.25) < 0.03
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_attention_without_dropout_leaves_the_generator_alone():
    x = torch.randn(1, 2, 3, 4)
    state = torch.get_rng_state()
    on_reference(torch.nn.functional.scaled_dot_product_attention)(x, x, x)
    assert torch.get_rng_state().equal(state)


def test_what_a_function_reaches_never_goes_stale():
    model, settings = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LeakyReLU()), {"scale": 2.0}

    def function(x):
        return model(x) * settings["scale"]

    changes = [
        lambda: model[0].weight.data.mul_(-2),
        lambda: settings.update(scale=3.0),
        lambda: setattr(model[1], "negative_slope", 0.5),
        lambda: setattr(model[0], "bias", torch.nn.Parameter(torch.ones(2))),
        lambda: model.append(torch.nn.Tanh()),
        lambda: model.register_forward_hook(lambda module, inputs, output: output + 1),
        lambda: model.requires_grad_(False),
    ]
    compiled, x = on_reference(function), torch.randn(8, 2)
    compiled(x)
    for count, change in enumerate(changes, 1):
        change()
        assert_close(compiled(x), function(x))
        assert compiled(x).requires_grad == function(x).requires_grad and compiled.compilations == count


def test_new_attributes_global_hooks_and_an_optimizer_are_watched():
    class Scaled(torch.nn.Linear):
        scale = 1.0

        def forward(self, x):
            return super().forward(x) * self.scale * self.bias.factor * optimizer.param_groups[0]["lr"]

    def function(x):
        return model(x)

    model, x = Scaled(2, 2), torch.randn(2)
    model.bias.factor, optimizer = 1.0, torch.optim.SGD(model.parameters(), lr=1.0)
    compiled = on_reference(function)
    for target, name in [
        (vars(model), "scale"),
        (vars(model.bias), "factor"),
        (*optimizer.param_groups, "lr"),
    ]:
        compiled(x)
        target[name] = 2.0
        assert_close(compiled(x), function(x))
    with torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, output: output + 1):
        assert_close(compiled(x), function(x))


def test_a_capture_that_changes_state_serves_one_call():
    class Centred(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mean, self.is_set = torch.zeros(3), False

        def forward(self, x):
            if not self.is_set:
                self.mean.copy_(x.mean(0))
            self.is_set, self.count = True, x.shape[0]
            return x - self.mean

    compiled, model = on_reference(Centred()), Centred()
    for x in torch.randn(4, 5, 3):
        assert_close(compiled(x), model(x))
    assert compiled.compilations == 2 and type(compiled.count) is int


def stateful_functions():
    total, steps, queue, generator = 0, 0, collections.deque(maxlen=2), np.random.default_rng(0)
    prior = torch.distributions.Categorical(torch.tensor([0.2, 0.8]))
    mask = functools.cache(lambda: torch.ones(3))

    def summing(x):
        nonlocal total
        return (total := total + x)

    def counting(x):
        nonlocal steps
        return x * (steps := steps + 1)

    return {
        "closure": summing,
        "counter": counting,
        "deque": lambda x: queue.append(x * 2) or sum(queue),
        "lazy attribute": lambda x: x * prior.entropy(),
        "cache": lambda x: x * mask(),
        "generator": lambda x: x * generator.random(),
        "random": lambda x: x * random.random(),
        "seed": lambda x: (torch.manual_seed(1), x + torch.rand(3))[1],
    }


@pytest.mark.parametrize("name", stateful_functions())
def test_python_state_moves_on_as_in_eager_mode(name):
    def results(function):
        random.seed(0)
        return [function(torch.full((3,), step + 1.0)) for step in range(5)]

    with pytest.warns(FallbackWarning):
        compiled = results(on_reference(stateful_functions()[name]))
    assert {type(y) for y in compiled} == {torch.Tensor}
    assert_close(compiled, results(stateful_functions()[name]))


def test_a_number_whose_type_is_tested_stays_a_number():
    compiled = on_reference(lambda x, k: x * k if isinstance(k, int | float) else x)
    assert [compiled(torch.ones(()), k) for k in (2, 3, 0.5, 0.25)] == [2, 3, 0.5, 0.25]


def test_parameters_that_are_frozen_for_a_part_of_the_function():
    def loss(x):
        frozen = critic.requires_grad_(False)(x * 2)
        return (frozen + critic.requires_grad_(True)(x).square()).sum()

    critic, x = torch.nn.Linear(2, 1).double(), randn(3, 2)
    compiled = on_reference(loss)
    for _ in range(2):
        assert_close(*(torch.autograd.grad(f(x), [x, *critic.parameters()]) for f in (compiled, loss)))


def test_a_checkpoint_around_compiled_code(compile):
    def block(x):
        y = (x @ weight).tanh()
        return y, y.mean()

    def twice(block, x):
        y, first = checkpoint(block, x, use_reentrant=False)
        y, second = checkpoint(block, y, use_reentrant=False)
        return torch.autograd.grad(y.sum() + first + second, x)

    weight, x = randn(128, 128).detach() / 16, randn(2, 128)
    assert_close(twice(compile(block), x), twice(block, x))


def test_dropout_under_a_checkpoint_keeps_its_mask():
    def function(x):
        y = checkpoint(torch.nn.functional.dropout, x.requires_grad_(), use_reentrant=False)
        return y, torch.autograd.grad(y.sum(), x)[0]

    assert_close(*on_reference(function)(torch.ones(50)))


def test_a_batched_backward_pass_is_refused():
    with pytest.raises(primir.Error, match="vmap"):
        torch.autograd.functional.jacobian(on_reference(torch.sin), torch.ones(3), vectorize=True)


def test_attributes_that_the_code_never_reads_may_change():
    model = torch.nn.Linear(2, 2)
    model.epoch, model.losses = 0, []
    compiled = on_reference(model)
    for model.epoch in range(3):
        model.losses.append(compiled(torch.ones(2)).sum().item())
    assert compiled.compilations == 1


def test_a_lazy_module_is_captured_once_it_is_set_up():
    compiled, x = on_reference(torch.nn.LazyLinear(3)), torch.randn(4, 2)
    with pytest.warns(FallbackWarning):
        first = compiled(x)
    assert_close(compiled(x), first)
    assert compiled.compilations == 1


def test_one_compilation_serves_an_lstm_of_any_length():
    lstm = torch.nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    compiled = on_reference(lstm)
    for length in (2, 5):
        x = torch.randn(2, length, 3)
        assert_close(compiled(x), lstm(x))
        assert_close(*(torch.autograd.grad(f(x)[0].sum(), list(lstm.parameters())) for f in (compiled, lstm)))
    assert compiled.compilations == 1


def test_a_compiled_module_stands_in_for_its_original():
    model = torch.nn.Linear(2, 3)
    compiled, x = on_reference(model), torch.randn(1, 2)
    assert compiled.state_dict().keys() == model.state_dict().keys() and compiled.out_features == 3
    for other in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert_close(other(x), model(x))
        assert other.weight is not model.weight


def test_a_compiled_module_passes_on_modes_and_extra_state():
    class Versioned(torch.nn.Dropout):
        version = 1

        def get_extra_state(self):
            return self.version

        def set_extra_state(self, version):
            self.version = version

    model, visited = Versioned(), []
    compiled = on_reference(model).apply(visited.append)
    compiled.training = False
    compiled.load_state_dict({"_extra_state": 2})
    assert visited == [model] and not model.training and compiled.state_dict() == {"_extra_state": 2}


def test_an_op_that_is_lacking_runs_in_pytorch_with_one_warning(compile):
    def function(x):
        return torch.linalg.matrix_exp(x.tanh()).sin() + torch.linalg.matrix_exp(x)

    compiled = compile(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_alike(compiled, function, randn(3, 3), order=2)
    assert [str(w.message) for w in caught] == [
        "primir lacks aten.linalg_matrix_exp.default, so that op runs in PyTorch"
    ]


def test_an_op_in_pytorch_may_write_and_draw():
    @torch.library.custom_op("primir_tests::double_", mutates_args=["x"])
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    def function(x):
        double_(x[0])
        return torch.poisson(x)

    compiled, x = primir.torch.compile(function), torch.full((2, 50), 4.0)
    with pytest.warns(FallbackWarning, match="double_|poisson"):
        draws = [(torch.manual_seed(seed), compiled(x.clone()))[1] for seed in (0, 0, 1)]
    compiled(x)
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2]) and x.mean(1).tolist() == [8, 4]


class Counter(torch.nn.Module):
    total = 0

    def forward(self, x):
        self.total = self.total + x
        return self.total


def hooked(x):
    y = x * 2
    y.register_hook(torch.neg)
    return y


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: lambda x: x if x.sum() > 0 else -x, "needs the value of a tensor"),
        (lambda: lambda x: torch.fft.rfft(x).abs(), "complex"),
        (lambda: hooked, "hooks"),
        (Counter, "stores a tensor"),
    ],
)
def test_what_cannot_be_captured_runs_in_pytorch(make, reason):
    compiled, function = primir.torch.compile(make()), make()
    with pytest.warns(FallbackWarning, match=reason):
        assert_alike(compiled, function, randn(4))
    assert_alike(compiled, function, randn(4), order=0)


def test_overlapping_inputs_that_change():
    def function(a, b):
        return a.add_(1) * b

    x, y = torch.ones(4), torch.ones(4)
    compiled = on_reference(function)
    assert_close(compiled(x, x), function(y, y))
    with pytest.warns(FallbackWarning, match="shares memory"):
        assert_close(compiled(x[1:], x[:-1]), function(y[1:], y[:-1]))


def test_bad_input_raises():
    product = on_reference(torch.mm)
    for size in range(3, 8):
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
            product(torch.ones(2, size), torch.ones(2, size))
    assert product(torch.ones(1, 2), torch.ones(2, 1)) == 2
    with pytest.raises(IndexError):
        primir.torch.compile(torch.nn.Embedding(3, 2))(torch.tensor([-1]))
    with pytest.raises(primir.Error, match="singular"):
        primir.torch.compile(torch.linalg.inv)(torch.zeros(2, 2))
    with pytest.raises(primir.Error):
        primir.torch.compile(lambda x: torch.nn.functional.one_hot(x, 3))(torch.tensor([3]))
