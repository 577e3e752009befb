"""What each of PyTorch's tensors holds while a function is captured, given that they share and change memory.

A view is a function of its parent's value. Writing to it rewrites its ancestors, and other views follow
when they are next read.

PyTorch's autograd runs above the capture and says where gradients flow: a tensor passes one on only if it
has a `grad_fn` or is an input that requires one. So `aten.detach` is a plain view here. The user's own
`detach` leaves no `grad_fn`, while the tensors that autograd saves for a backward pass get theirs back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from primir.frontend.custom_rules import custom_jvp
from primir.ir import is_float
from primir.ops import Tensor
from primir.ops.core.elementwise import stop_gradient
from primir.torch.tensors import is_real


class View(NamedTuple):
    """How a tensor follows from its parent."""

    select: Callable[[Tensor], Tensor]
    replace: Callable[[Tensor, Tensor], Tensor]
    """`(parent, view) -> parent`, with new contents in the view."""
    replay: Callable[[torch.Tensor, Mapping[str, int]], torch.Tensor] | None
    """The same view of a real tensor, given the sizes of a call."""
    detaches: bool = False
    seen_by_autograd: bool = True


@dataclass(eq=False)
class Storage:
    live: bool
    """Whether gradients could flow from here to an input."""
    version: int = 0


@dataclass(eq=False)
class Slot:
    tensor: torch.Tensor
    storage: Storage
    value: Tensor
    version: int = 0
    parent: Slot | None = None
    view: View | None = None
    layout: tuple[Any, ...] = field(init=False)
    """The tensor's sizes, strides and offset, which ops such as `t_` may change later."""

    def __post_init__(self) -> None:
        self.layout = self.tensor.shape, self.tensor.stride(), self.tensor.storage_offset()

    def lineage(self) -> list[Slot]:
        """The slot that owns the memory, and each view on the way here."""
        slots = [self]
        while slots[-1].parent:
            slots.append(slots[-1].parent)
        return slots[::-1]


@custom_jvp
def with_derivative_of(carrier: Tensor, value: Tensor) -> Tensor:
    return value


with_derivative_of.defjvp(lambda values, tangents: (with_derivative_of(*values), tangents[0]))


class Memory:
    def __init__(self, passes_gradient: Callable[[torch.Tensor], bool]) -> None:
        self.passes_gradient = passes_gradient
        self.slots: dict[int, Slot] = {}
        """By the tensor's `id`, which stays its own because its slot keeps it alive."""

    def __getitem__(self, tensor: torch.Tensor) -> Slot:
        return self.slots[id(tensor)]

    def allocate(self, tensor: torch.Tensor, value: Tensor, live: bool) -> Slot:
        slot = self.slots[id(tensor)] = Slot(tensor, Storage(live and is_float(value.dtype)), value)
        return slot

    def add_view(self, tensor: torch.Tensor, parent: Slot, view: View, value: Tensor) -> None:
        self.slots[id(tensor)] = Slot(tensor, parent.storage, value, parent.storage.version, parent, view)

    def read(self, slot: Slot) -> Tensor:
        if slot.version != slot.storage.version:
            assert slot.parent and slot.view
            slot.value = slot.view.select(self.read_for(slot.view, slot.parent))
            slot.version = slot.storage.version
        return slot.value

    def read_for(self, view: View, parent: Slot) -> Tensor:
        """The parent as `view` sees it."""
        value = self.read(parent)
        opaque = view.seen_by_autograd and not view.detaches and parent.storage.live
        return stop_gradient(value) if opaque and not self.passes_gradient(parent.tensor) else value

    def write(self, slot: Slot, value: Tensor, live: bool, seen_by_autograd: bool = True) -> None:
        storage, values = slot.storage, {}
        for target in reversed(slot.lineage()):
            if storage.live and not seen_by_autograd:
                # A write that autograd does not see changes the value alone.
                value = with_derivative_of(self.read(target), stop_gradient(value))
            values[target] = value
            if target.parent and target.view:
                value = target.view.replace(self.read_for(target.view, target.parent), value)
                seen_by_autograd = seen_by_autograd and not target.view.detaches
        storage.live, storage.version = storage.live or live, storage.version + 1
        for target, value in values.items():
            target.value, target.version = value, storage.version

    def take_over(self, owner: Slot, value: Tensor) -> None:
        """Moves a tensor and its views to memory of their own, which holds `value`."""
        storage = Storage(live=True)
        owner.parent = owner.view = None
        for slot in self.slots.values():
            if slot.lineage()[0] is owner:
                slot.storage, slot.version = storage, -1
        owner.value, owner.version = value, storage.version

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Forgets the tensors that are made in the block, and the values that views take on there."""
        before = {key: (slot, slot.value, slot.version) for key, slot in self.slots.items()}
        yield
        self.slots = {key: slot for key, slot in self.slots.items() if key in before or is_real(slot.tensor)}
        for slot, value, version in before.values():
            slot.value, slot.version = value, version

    @contextmanager
    def isolated(self, operands: list[Slot], seen_by_autograd: bool) -> Iterator[None]:
        """Puts `operands` in place of their tensors' slots while one op runs, then passes on its writes."""
        outer = {key: self.slots[key] for key in (id(slot.tensor) for slot in operands)}
        inner = {id(slot.tensor): slot for slot in operands}
        self.slots |= inner
        try:
            yield
        finally:
            self.slots |= outer
        for key, slot in inner.items():
            if slot.storage.version:
                self.write(outer[key], slot.value, slot.storage.live, seen_by_autograd)
