"""Where gradients flow, in float64, against eager mode."""

import pytest
import torch
from pytorch.compare import assert_alike, randn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import primir.torch


def slope(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def saved_result(x, w):
    """tanh's derivative reads its result, which autograd saves by detaching it."""
    return slope(torch.tanh(x @ w), x).square().sum()


def own_detach(x, w):
    y = torch.tanh(x @ w)
    return slope(y * y.detach(), x).square().sum()


def new_leaf(x, w):
    point = (2 * x).detach().requires_grad_()
    return slope(torch.sin(point.t().t() @ w), point) * x


def without_graph(x, w):
    return torch.autograd.grad(torch.exp(x @ w).sum(), x)[0] * x


def no_grad_block(x, w):
    with torch.no_grad():
        scale = (x @ w).abs().max()
    return x @ w / scale


def unseen_write(x, w):
    y = x @ w
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    y.data.mul_(2)
    return y.sin()


def write_to_detached(x, w):
    y = x @ w
    alias = y.detach()
    alias[0] = w[0] * 3
    return y.sin() + alias.cos()


def transforms(x, w):
    return torch.func.vmap(torch.func.jacfwd(torch.func.grad(lambda p: torch.sigmoid(p @ w).sum())))(x)


def checkpointed(x, w):
    return slope(checkpoint(lambda x: torch.tanh(x @ w) ** 2, x, use_reentrant=False), x)


class RoundThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, ct: ct)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda ctx, factor, x: x.view_as(x))
    backward = staticmethod(lambda ctx, ct: (None, -ct))


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(y := (x * w).exp(), x, w)
        return y

    @staticmethod
    def backward(ctx, ct):
        y, x, w = ctx.saved_tensors
        return ct * y * w, (ct * y * x).sum(0)


def custom_functions(x, w):
    return RoundThrough.apply(Reverse.apply(2, x @ w)) * Exp.apply(x, w[0])


def slope_of_custom_function(x, w):
    return slope(Exp.apply(x, w[0]), x)


CASES = [
    saved_result,
    own_detach,
    new_leaf,
    without_graph,
    no_grad_block,
    unseen_write,
    write_to_detached,
    transforms,
    checkpointed,
    custom_functions,
    slope_of_custom_function,
]


@pytest.mark.parametrize("function", CASES)
def test_gradients_flow_as_in_eager_mode(function):
    compiled = primir.torch.compile(function, backend="reference")
    assert_alike(compiled, function, randn(4, 3), randn(3, 3), order=1 if function is checkpointed else 2)


@pytest.mark.parametrize("function", [no_grad_block, custom_functions])
def test_gradients_flow_through_torch_compile(function):
    assert_alike(torch.compile(function, backend="primir"), function, randn(4, 3), randn(3, 3))


def test_third_order(compile):
    def function(x, w):
        return torch.tanh(x @ w), x.argmax()

    assert_alike(compile(function), function, randn(4, 3), randn(3, 2), order=3)


def test_gradients_inside_a_network():
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3, padding=1),
        torch.nn.GroupNorm(2, 4),
        torch.nn.LeakyReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.BatchNorm2d(4, track_running_stats=False),
        torch.nn.SiLU(),
        torch.nn.AvgPool2d(2),
        torch.nn.Flatten(),
        torch.nn.LayerNorm(4),
        torch.nn.GELU(),
        torch.nn.Softplus(),
        torch.nn.LogSoftmax(1),
    ).double()

    def penalty(x):
        return (slope(layers(x), x).flatten(1).norm(dim=1) - 1).square().mean()

    x, compiled = randn(3, 2, 4, 4), primir.torch.compile(penalty, dynamic=False, backend="reference")
    assert_close(*(torch.autograd.grad(f(x), [x, *layers.parameters()]) for f in (compiled, penalty)))


def test_loss_and_gradients_are_one_program():
    compiled, x, w = primir.torch.compile(saved_result), randn(5, 3), randn(3, 2)
    loss = compiled(x, w)
    expected = torch.autograd.grad(saved_result(x, w), w)[0]
    (3 * loss).backward(retain_graph=True)
    assert_close(w.grad, 3 * expected)
    assert compiled.traces[0].function.compilations == 1
    loss.backward()
    assert_close(w.grad, 4 * expected)


def test_backward_may_start_at_any_output():
    def function(x, w):
        y = torch.relu(x @ w) @ w.t()
        return y.sum(), y.square().mean(), y

    compiled, x, w = primir.torch.compile(function), randn(2, 130), randn(130, 3)
    for chosen in ([1], [1], [0, 2], [2]):
        gradients = [
            torch.autograd.grad(sum(f(x, w)[i].sum() for i in chosen), w) for f in (compiled, function)
        ]
        assert_close(*gradients)


def test_what_a_result_does_not_depend_on_gets_no_gradient(compile):
    used, unused = randn(3), randn(3)
    loss, other, frozen = compile(lambda a, b: (a.sum(), b * 2, a.detach() + 1))(used, unused)
    loss.backward()
    assert unused.grad is None and other.requires_grad and not frozen.requires_grad


def test_sizes_that_depend_on_data():
    def function(x):
        return x[x > 0].exp(), x * (x > 0).sum().item()

    assert_alike(primir.torch.compile(function), function, randn(3, 4))


def test_an_input_that_is_computed_from_the_variable():
    def function(x, y):
        return slope(x * y, x)

    x = randn(3)
    compiled = primir.torch.compile(function, backend="reference")
    assert_close(compiled(x, other := randn(3) * 2), other)
    with pytest.warns(primir.torch.FallbackWarning, match="another input was computed"):
        assert_close(compiled(x, x * 2), 4 * x)
