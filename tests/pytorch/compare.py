import copy

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def observed(function, arguments, order):
    """The results, the arguments afterwards, and gradients up to `order` of a mix of the results."""
    arguments = copy.deepcopy(arguments)
    results = function(*arguments)
    inputs = [x for x in tree_leaves(arguments) if torch.is_tensor(x) and x.requires_grad and x.is_leaf]
    seen, outputs = [results, arguments], tree_leaves(results)
    for level in range(order):
        if not (outputs := [y for y in outputs if torch.is_tensor(y) and y.requires_grad]):
            break
        total = sum((y * (1.5 + y)).sum() for y in outputs)
        outputs = torch.autograd.grad(total, inputs, create_graph=level < order - 1, materialize_grads=True)
        seen.append(outputs)
    return seen


def assert_alike(compiled, function, *arguments, order=1):
    assert_close(observed(compiled, arguments, order), observed(function, arguments, order))
