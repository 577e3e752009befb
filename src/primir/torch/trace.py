"""One capture of a function, ready to be called on real tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten

from primir.errors import Error, UnsupportedError
from primir.runtime.binding import bind_sizes, check_requirements
from primir.torch.autograd import Differentiable
from primir.torch.capture import Capture, Result
from primir.torch.symbols import SYMBOLIC
from primir.torch.tensors import inverse, is_identity, is_real, to_array

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)


class Argument(NamedTuple):
    """A tensor that the function is given, or that stands for a Python number that it is given."""

    name: str
    tensor: torch.Tensor
    dynamic: Collection[int]


def describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    """All that a capture can depend on, apart from the tensor's contents."""
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad, tensor.is_leaf, tensor.is_cpu


class Trace:
    def __init__(
        self, function: Callable[[list[torch.Tensor]], Any], arguments: Sequence[Argument], backend: str
    ) -> None:
        grad_enabled = torch.is_grad_enabled()
        with Capture() as capture:
            fakes = [capture.add_input(tensor, name, dynamic) for name, tensor, dynamic in arguments]
            with capture.running():
                returned = function(fakes)
            self._switches_grad_mode = torch.is_grad_enabled() != grad_enabled
            self._leaves, self._tree = tree_flatten(returned)
            self._holders = [x for x in self._leaves if not isinstance(x, (torch.Tensor, *SYMBOLIC, *_PLAIN))]
            """Objects of other classes, which are copied with real tensors in place of the fake ones."""
            self._held = _fakes_in(self._holders)
            tensors = [x for x in self._leaves if isinstance(x, torch.Tensor)] + self._held
            self._results = capture.add_results(tensors)
            self._numbers = [capture.add_value(x) for x in self._leaves if isinstance(x, SYMBOLIC)]
            self._writes = {
                position: capture.add_output(capture.inputs[position].slot, capture.inputs[position].order)
                for position in capture.written()
            }
            graph, self._guards = capture.finish()
        inputs, outputs = capture.inputs, capture.outputs
        self.captured = [input.tensor for input in inputs[len(arguments) :]]
        self._described = list(map(describe, self.captured))
        self.now_require_grad = [
            i
            for i, fake in enumerate(fakes)
            if fake.requires_grad and fake.is_leaf and not inputs[i].requires_grad
        ]
        """The arguments on which the function calls `requires_grad_`."""
        self._orders = [input.order for input in inputs]
        self._permuted = [(i, order) for i, order in enumerate(self._orders) if not is_identity(order)]
        self._unpermuted = [(i, inverse(o)) for i, o in enumerate(outputs.orders) if not is_identity(o)]
        self._isolated = outputs.isolated
        self._seeded, self._reads_storage = capture.seed is not None, capture.tracer.reads_storage
        self._draws = self._seeded and bool(graph.pruned().uses()[graph.inputs[-1]])
        self._variables = [
            i for i, x in enumerate(inputs) if id(x.tensor) in capture.refusals.differentiated_by
        ]
        self._recorded = {i for i in self._writes if _is_recorded(inputs[i].tensor, inputs[i].history)}
        active = [x.requires_grad or i in self.now_require_grad for i, x in enumerate(inputs)]
        self.function = Differentiable(
            graph, active + [False] * self._seeded, outputs.differentiable, backend
        )
        if not self.fits([argument.tensor for argument in arguments]):
            raise UnsupportedError("PyTorch's symbolic sizes do not hold for these arguments")

    def is_current(self) -> bool:
        return list(map(describe, self.captured)) == self._described

    def fits(self, arguments: Sequence[torch.Tensor]) -> bool:
        """Whether these sizes are among those that the graph serves."""
        try:
            sizes = self._sizes(arguments)
            check_requirements(self.function.graph, sizes)
        except Error:
            return False
        return all(guard.substitute(sizes).decide() for guard in self._guards)

    def _sizes(self, tensors: Sequence[torch.Tensor]) -> dict[str, int]:
        arrays = [to_array(tensor).transpose(order) for tensor, order in zip(tensors, self._orders)]
        return bind_sizes(self.function.graph.inputs[: len(arrays)], arrays)

    def obstacle(self, tensors: list[torch.Tensor]) -> str | None:
        """Why the graph would not do what the function does, although the tensors have the right types."""
        if self._writes and _share_memory(tensors, self._writes):
            return "it changes a tensor that shares memory with another input"
        if self._reads_storage and any(tensor.storage_offset() for tensor in tensors):
            return "it calls as_strided, and an input starts in the middle of its storage"
        if self._variables and _depend_on(tensors, self._variables):
            return "it differentiates by an input from which another input was computed"
        return None

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        """`tensors` are the arguments, and then those in `captured`."""
        operands = tensors.copy()
        for position in self._writes if self.function.needs_autograd else ():
            # The backward pass reads the inputs as they were.
            with torch.enable_grad():
                operands[position] = operands[position].clone()
        for position, order in self._permuted:
            operands[position] = operands[position].permute(order)
        if self._seeded:
            seed = torch.zeros((), dtype=torch.int64)
            operands.append(seed.random_() if self._draws else seed)
        outputs = list(self.function(operands))
        for position in self._isolated:
            outputs[position].requires_grad_()
        for position, order in self._unpermuted:
            outputs[position] = outputs[position].permute(order)
        for position, output in self._writes.items():
            with torch.set_grad_enabled(position in self._recorded):
                tensors[position].copy_(outputs[output])
        results = [self._result(result, tensors, outputs) for result in self._results]
        if self._switches_grad_mode:
            torch.set_grad_enabled(not torch.is_grad_enabled())
        return self._assembled(results, outputs)

    def _result(
        self, result: Result, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> torch.Tensor:
        tensor = (inputs if result.is_input else outputs)[result.position]
        if result.views:
            sizes = self._sizes(inputs)
            for view in result.views:
                assert view.replay
                tensor = view.replay(tensor, sizes)
        return tensor

    def _assembled(self, tensors: list[torch.Tensor], outputs: list[torch.Tensor]) -> Any:
        if len(self._leaves) == len(tensors) and not self._held:
            return tensors[0] if self._tree.is_leaf() else self._tree.unflatten(tensors)
        copies: dict[int, Any] = dict(zip(map(id, reversed(self._held)), reversed(tensors)))
        given, numbers = iter(tensors), (outputs[position].item() for position in self._numbers)
        return self._tree.unflatten(
            [
                next(given if isinstance(x, torch.Tensor) else numbers)
                if isinstance(x, (torch.Tensor, *SYMBOLIC))
                else copy.deepcopy(x, copies)
                for x in self._leaves
            ]
        )


def _fakes_in(objects: list[Any]) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    pending, seen = list(objects), set()
    while pending:
        if id(thing := pending.pop()) in seen or isinstance(thing, (*_PLAIN, type)):
            continue
        seen.add(id(thing))
        if isinstance(thing, torch.Tensor):
            found.append(thing)
        elif callable(thing) or isinstance(thing, SYMBOLIC):
            raise UnsupportedError(f"it returns an object that holds a {type(thing).__name__}")
        else:
            pending += thing.values() if isinstance(thing, dict) else ()
            pending += (
                thing if isinstance(thing, list | tuple | set) else getattr(thing, "__dict__", {}).values()
            )
    return found


def _is_recorded(tensor: torch.Tensor, history: Any) -> bool:
    """Whether autograd has seen a write to an input."""
    if tensor.grad_fn is not history and is_real(tensor):
        tensor.detach_()
        raise UnsupportedError("it changes a tensor that it captures, by a value that requires grad")
    return tensor.grad_fn is not history


def _share_memory(tensors: list[torch.Tensor], written: Collection[int]) -> bool:
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return len(set(storages)) < len(storages) and any(
        storages[position] and storages.count(storages[position]) > 1 for position in written
    )


def _depend_on(tensors: list[torch.Tensor], variables: list[int]) -> bool:
    """Whether one of `tensors` is another one, at a position in `variables`, or was computed from it."""
    identities = list(map(id, tensors))
    if any(identities.count(identities[position]) > 1 for position in variables):
        return True
    pending: list[Any] = [
        node for tensor in tensors if tensor.grad_fn for node, _ in tensor.grad_fn.next_functions
    ]
    if not pending:
        return False
    targets = {torch.autograd.graph.get_gradient_edge(tensors[position]).node for position in variables}
    seen: set[Any] = {None}
    while pending:
        if (node := pending.pop()) in targets:
            return True
        if node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return False
