"""Ten training steps of real architectures, against eager mode, with no compiler in reach."""

import copy
from functools import partial

import pytest
import torch
import transformers

import primir.torch


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def resnet18():
    """ResNet-18's depth, at an eighth of its width. In float32, a relu near 0 would flip between runs."""
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], embedding_size=8, hidden_sizes=[8, 16, 32, 64], num_labels=5
    )
    model = transformers.ResNetForImageClassification(config).double()
    return model, lambda step: {
        "pixel_values": torch.randn(4, 3, 40, 40).double(),
        "labels": torch.randint(5, (4,)),
    }


def tokens(step):
    length = 7 + step % 3
    ids = torch.randint(50, (2, length))
    return {
        "input_ids": ids,
        "attention_mask": (torch.arange(length) < torch.tensor([[5], [9]])).long(),
        "labels": ids,
    }


def bert():
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    return transformers.BertForMaskedLM(config), tokens


def gpt2():
    dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2, n_positions=16, **dropout)
    return transformers.GPT2LMHeadModel(config), tokens


def train_alike(model, compile, loss_of, batch):
    """Trains the model in eager mode and a compiled copy of it side by side."""
    twin = copy.deepcopy(model)
    compiled = compile(twin)
    optimizers = [torch.optim.SGD(m.parameters(), lr=0.01, momentum=0.9) for m in (model, compiled)]
    for step in range(10):
        inputs = batch(step)
        losses = [loss_of(m, copy.deepcopy(inputs)) for m in (model, compiled)]
        for loss, optimizer in zip(losses, optimizers):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.testing.assert_close(losses[1], losses[0])
        gradients = [{name: p.grad for name, p in m.named_parameters()} for m in (twin, model)]
        torch.testing.assert_close(*gradients)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    return compiled


def reported_loss(model, inputs):
    return model(**inputs).loss


@pytest.mark.parametrize("make", [resnet18, bert, gpt2])
def test_transformers_model_through_torch_compile(make):
    model, batch = make()
    # Dynamo is slow with dynamic sizes, so one model covers them.
    dynamic = make is bert
    compile = partial(torch.compile, backend="primir", dynamic=dynamic)
    train_alike(model, compile, reported_loss, lambda step: batch(step if dynamic else 0))


@pytest.mark.parametrize("make", [bert, gpt2])
def test_transformers_model_is_captured_once(make):
    model, batch = make()
    assert train_alike(model, primir.torch.compile, reported_loss, batch).compilations == 1


class Burgers(torch.nn.Module):
    """As DeepXDE writes it: each derivative is a column of `autograd.grad` of a column."""

    def __init__(self):
        super().__init__()
        self.linears = torch.nn.ModuleList(torch.nn.Linear(a, b) for a, b in [(2, 20), (20, 20), (20, 1)])

    def field(self, x):
        for linear in self.linears[:-1]:
            x = torch.tanh(linear(x))
        return self.linears[-1](x)

    def forward(self, x):
        def jacobian(y, j):
            return torch.autograd.grad(y, x, grad_outputs=torch.ones_like(y), create_graph=True)[0][
                :, j : j + 1
            ]

        x.requires_grad_()
        u = self.field(x)
        u_x = jacobian(u, 0)
        residual = jacobian(u, 1) + u * u_x - 0.01 / torch.pi * jacobian(u_x, 0)
        return torch.stack(
            [residual.square().mean(), (u[:3] + torch.sin(torch.pi * x[:3, :1])).square().mean()]
        )


def collocation(step):
    return torch.rand(30 + step, 2)


def test_nested_grad():
    compiled = train_alike(Burgers(), primir.torch.compile, lambda model, x: model(x).sum(), collocation)
    assert compiled.compilations == 1


def test_nested_grad_around_torch_compile():
    def compile(model):
        model.field = torch.compile(model.field, backend="primir", dynamic=True)
        return model

    train_alike(Burgers(), compile, lambda model, x: model(x).sum(), collocation)
