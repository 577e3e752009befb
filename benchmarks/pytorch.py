"""PyTorch models through primir's two PyTorch interfaces, against eager mode and Inductor.

A training step is the forward pass, `backward`, and a step of SGD. The first call is on empty caches.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise

import torch

from benchmarks.harness import Contender, Contest, Settings
from benchmarks.results import Row, over
from benchmarks.tables import duration, table, times

# Left unset, the first call would set it, and Dynamo would compile the second call again.
_CLASSIFICATION = "single_label_classification"


class Burgers(torch.nn.Module):
    """The mean squared residual of Burgers' equation, with derivatives taken as DeepXDE takes them."""

    def __init__(self, widths):
        super().__init__()
        self.linears = torch.nn.ModuleList(torch.nn.Linear(a, b) for a, b in pairwise(widths))

    def forward(self, x):
        def slopes(y):
            return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]

        u = x = x.detach().requires_grad_()
        for linear in self.linears[:-1]:
            u = torch.tanh(linear(u))
        u = self.linears[-1](u)
        first = slopes(u)
        u_t, u_x = first[:, :1], first[:, 1:]
        return (u_t + u * u_x - 0.01 * slopes(u_x)[:, 1:]).square().mean()


def burgers(widths, points):
    return Burgers(widths), {"x": torch.rand(points, 2)}


def resnet18(batch, size):
    import transformers

    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    config.problem_type = _CLASSIFICATION
    inputs = {"pixel_values": torch.randn(batch, 3, size, size), "labels": torch.randint(1000, (batch,))}
    return transformers.ResNetForImageClassification(config), inputs


def bert(batch, length):
    """BERT-mini."""
    import transformers

    dropout = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0.0)
    config = transformers.BertConfig(
        hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024, **dropout
    )
    config.problem_type = _CLASSIFICATION
    inputs = {
        "input_ids": torch.randint(config.vocab_size, (batch, length)),
        "labels": torch.randint(2, (batch,)),
    }
    return transformers.BertForSequenceClassification(config), inputs


def gpt2(batch, length):
    """As wide and as deep as BERT-mini, with a vocabulary of 8,000."""
    import transformers

    dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    tokens = {"vocab_size": 8000, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(n_embd=256, n_layer=4, n_head=4, use_cache=False, **tokens, **dropout)
    ids = torch.randint(config.vocab_size, (batch, length))
    return transformers.GPT2LMHeadModel(config), {"input_ids": ids, "labels": ids}


@dataclass(frozen=True)
class Case:
    make: Callable
    trains: bool = True
    differentiates: bool = False
    """Whether the model calls `torch.autograd.grad`, which `torch.compile` cannot train through."""
    has_kinks: bool = False
    """Then gradients are compared by norm, to 2%. A relu near 0 flips with rounding, and PyTorch's float32
    gradient of ResNet-18 is 7% from its own in float64. The tests compare every element, in float64."""


CASES = {
    "Burgers step, 4 × 32, 4,096 points": Case(
        partial(burgers, [2, 32, 32, 32, 32, 1], 4096), differentiates=True
    ),
    "BERT step, 8 × 128": Case(partial(bert, 8, 128)),
    "BERT inference, 8 × 128": Case(partial(bert, 8, 128), trains=False),
    "GPT-2 step, 8 × 128": Case(partial(gpt2, 8, 128)),
    "GPT-2 inference, 8 × 128": Case(partial(gpt2, 8, 128), trains=False),
    "ResNet-18 step, 8 × 112²": Case(partial(resnet18, 8, 112), has_kinks=True),
    "ResNet-18 inference, 8 × 224²": Case(partial(resnet18, 8, 224), trains=False),
}


def with_backward(model, inputs):
    def gradients():
        model.zero_grad()
        loss = getattr(result := model(**inputs), "loss", result)
        loss.backward()
        return loss

    return gradients


def traced_for_inductor(model, inputs):
    """Inductor refuses a double backward, so `make_fx` unrolls all of it into one graph first."""
    from torch.fx.experimental.proxy_tensor import make_fx

    names, parameters = zip(*model.named_parameters())

    def loss_and_gradients(parameters, inputs):
        parameters = [parameter.detach().requires_grad_() for parameter in parameters]
        loss = torch.func.functional_call(model, dict(zip(names, parameters)), (), inputs)
        return loss.detach(), torch.autograd.grad(loss, parameters)

    arguments, compiled = ([parameter.detach() for parameter in parameters], inputs), None

    def gradients():
        nonlocal compiled
        if compiled is None:
            compiled = torch.compile(make_fx(loss_and_gradients, tracing_mode="fake")(*arguments))
        loss, found = compiled(*arguments)
        for parameter, gradient in zip(parameters, found):
            parameter.grad = gradient
        return loss

    return gradients


def prepare(library, name):
    torch.manual_seed(0)
    case = CASES[name]
    model, inputs = case.make()
    parameters = list(model.train(case.trains).parameters())
    if library == "primir" and case.differentiates:
        import primir.torch

        model = primir.torch.compile(model)
    elif library != "PyTorch" and not case.differentiates:
        model = torch.compile(model, backend=library.lower())
    if not case.trains:
        del inputs["labels"]
        return torch.no_grad()(lambda: model(**inputs).logits)
    differentiate = traced_for_inductor if library == "Inductor" and case.differentiates else with_backward
    gradients, optimizer = differentiate(model, inputs), torch.optim.SGD(parameters, lr=1e-5)
    calls = count()

    def step():
        loss = gradients()
        optimizer.step()
        by_norms = case.has_kinks and not next(calls)  # Only the first call's results are compared.
        return loss, [parameter.grad.norm() if by_norms else parameter.grad for parameter in parameters]

    return step


def record(row):
    timings = {timing.library: timing for timing in row.timings}
    ours = timings.pop("primir")
    cells = {"row": row.name, "primir": duration(ours.seconds) if ours.seconds else ours.left_out}
    for library, timing in timings.items():
        ratio = over(timing.seconds, ours.seconds)
        cells[library] = f"{duration(timing.seconds)} ({times(ratio)})" if ratio else timing.left_out
    cells["primir's first call"] = duration(ours.first_call) if ours.first_call else ""
    if "Inductor" in timings and (ratio := row.advantage("first_call", "Inductor")):
        cells["Inductor's first call"] = f"{duration(timings['Inductor'].first_call)} ({times(ratio)})"
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=[""], metavar="TEXT", help="those whose names hold one")
    parser.add_argument(
        "--peers", nargs="*", choices=["PyTorch", "Inductor"], default=["PyTorch", "Inductor"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    contenders = [Contender(library, partial(prepare, library)) for library in ("primir", *options.peers)]
    settings = Settings(rounds=options.rounds, round_seconds=0.3, patience=300)
    records = []
    for name in (name for name in CASES if any(text in name for text in options.rows)):
        with Contest(
            contenders, replace(settings, tolerance=2e-2) if CASES[name].has_kinks else settings
        ) as contest:
            records.append(record(Row("pytorch", name, contest.run(name))))
        print(*records[-1].values(), sep=", ", file=sys.stderr)
    print("In brackets, how many times as long as primir a peer takes.\n")
    print(table(records))


if __name__ == "__main__":
    main()
