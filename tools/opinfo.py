"""Runs PyTorch's OpInfo samples through `primir.torch.compile`, and compares with eager mode.

python tools/opinfo.py [NAME ...] [--samples N] [--order 0|1|2] [--static] [--backend reference]
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from fnmatch import fnmatchcase

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import primir.torch

VERDICTS = {
    "match": "equal eager mode, with no op run by PyTorch",
    "unspecified": "give random or uninitialised values, of the right types, with no op run by PyTorch",
    "skipped": "have no sample that eager mode can run here",
    "pytorch": "run partly or wholly in PyTorch, with a warning",
    "raises": "raise an error",
    "wrong": "give a wrong result",
}
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def entries(dtype=torch.float32):
    return {entry.full_name: entry for entry in op_db if dtype in entry.supported_dtypes("cpu")}


def samples_of(entry, limit=None, dtype=torch.float32, requires_grad=False):
    """Each as (args, kwargs). With a `limit`, a seeded choice of them."""
    torch.manual_seed(0)
    samples = [((s.input, *s.args), s.kwargs) for s in entry.sample_inputs("cpu", dtype, requires_grad)]
    if limit is None or len(samples) <= limit:
        return samples
    return random.Random(entry.full_name).sample(samples, limit)


def copying(entry):
    """The entry's function with its results copied: a view of an input would never reach primir."""
    return lambda *args, **kwargs: tree_map_only(torch.Tensor, torch.clone, entry(*args, **kwargs))


def differentiated(entry):
    """A function that calls `torch.autograd.grad`, which brings in the ATen ops of the backward pass."""

    def gradients(*args, **kwargs):
        results = tree_leaves(entry(*args, **kwargs))
        return _gradients(results, tree_leaves((args, kwargs)), create_graph=True)

    return gradients


class _Randomness(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        attention = "attention" in str(op)  # It is tagged for its dropout, which it refuses on a CPU.
        self.seen |= torch.Tag.nondeterministic_seeded in op.tags and not attention
        return op(*args, **(kwargs or {}))


def _results(function, sample):
    """The results, and the arguments afterwards."""

    def fresh(x):
        is_dense = x.layout is torch.strided and x.is_contiguous() and not x.storage_offset()
        return x.detach().clone().requires_grad_(x.requires_grad) if is_dense else x

    args, kwargs = tree_map_only(torch.Tensor, fresh, sample)
    results = tree_leaves(function(*args, **kwargs))
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    return results, tensors


def _outcome(function, sample):
    results, tensors = _results(function, sample)
    return results, tensors, _gradients(results, tensors)


def _gradients(results, tensors, create_graph=False):
    """Of a fixed mix of the results."""
    outputs, inputs = ([x for x in xs if torch.is_tensor(x) and x.requires_grad] for xs in (results, tensors))
    if not (outputs and inputs) or any(y.layout is not torch.strided for y in outputs):
        return [torch.zeros(x.shape, dtype=x.dtype) for x in inputs]
    seeds = [torch.arange(1, y.numel() + 1).sin().reshape(y.shape).to(y.dtype) for y in outputs]
    return torch.autograd.grad(outputs, inputs, seeds, create_graph=create_graph, materialize_grads=True)


def _types(outcome):
    return [(x.shape, x.dtype) if torch.is_tensor(x) else x for x in tree_leaves(outcome)]


def _widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.dtype is torch.float32 else x


def _assert_close(actual, expected, in_float64):
    """Where eager mode's own rounding exceeds the tolerance, its result in float64 decides."""
    try:
        torch.testing.assert_close(tree_leaves(actual), tree_leaves(expected), equal_nan=True, **TOLERANCE)
    except AssertionError:
        assert _types(actual) == _types(expected), "the shapes or dtypes differ"
        exact = tree_leaves(in_float64())
        torch.testing.assert_close(tree_leaves(actual), exact, equal_nan=True, check_dtype=False, **TOLERANCE)


def check(entry, sample, order=0, **options):
    """One of `VERDICTS` and what led to it, or None if eager mode itself refuses the sample."""
    function = copying(entry) if order < 2 else differentiated(entry)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            expected = _outcome(function, sample)
            with _Randomness() as randomness:
                _results(function, sample)
        except Exception:
            return None
        try:
            actual = _outcome(primir.torch.compile(function, **options), sample)
        except Exception as error:
            return "raises", f"{type(error).__name__}: {error}"
    fallbacks = [str(w.message) for w in caught if w.category is primir.torch.FallbackWarning]
    unspecified = randomness.seen or "empty" in entry.name or entry.name.startswith("resize")
    try:
        if unspecified:
            assert _types(actual) == _types(expected), "the shapes or dtypes differ"
        else:
            _assert_close(
                actual, expected, lambda: _outcome(function, tree_map_only(torch.Tensor, _widened, sample))
            )
    except (AssertionError, RuntimeError) as error:
        return "wrong", str(error)
    if fallbacks:
        return "pytorch", fallbacks[0]
    return "unspecified" if unspecified else "match", ""


def judge(entry, limit=None, order=0, **options):
    """The worst verdict over the entry's samples, with what led to it, and how many were run."""
    outcomes = []
    for sample in samples_of(entry, limit, requires_grad=order > 0 and entry.supports_autograd):
        if outcome := check(entry, sample, order, **options):
            outcomes.append((*outcome, sample))
    verdict, detail, sample = max(
        outcomes, key=lambda o: list(VERDICTS).index(o[0]), default=("skipped", "", ())
    )
    shapes = tree_map_only(torch.Tensor, lambda x: f"T{list(x.shape)}", sample)
    return verdict, f"{' '.join(detail.split())[:240]} {shapes}" if detail else "", len(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=["*"], help="entries to run, with wildcards")
    parser.add_argument("--samples", type=int, help="at most this many for each entry")
    parser.add_argument(
        "--order",
        type=int,
        default=0,
        help="1 compares gradients too, and 2 differentiates a compiled gradient",
    )
    parser.add_argument("--static", action="store_true", help="compile for the samples' sizes alone")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    counts, total = Counter(), 0
    for name, entry in entries().items():
        if any(fnmatchcase(name, pattern) for pattern in options.names):
            verdict, detail, count = judge(
                entry, options.samples, options.order, dynamic=not options.static, backend=options.backend
            )
            counts[verdict], total = counts[verdict] + 1, total + count
            print(f"{verdict:12}{name} {detail}", flush=True)
    print(f"\n{counts.total()} entries, {total} samples")
    for verdict, meaning in VERDICTS.items():
        print(f"{counts[verdict]:5} {meaning}")
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
