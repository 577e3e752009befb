"""Sliding windows over the trailing, spatial axes: what convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

from primir.ops.core.sources import require_size
from primir.ops.core.views import pad_axis, slice_axis, windows
from primir.ops.tensor import Tensor, Zero
from primir.shape import Size


class Window(NamedTuple):
    """How a window moves along one axis, which is padded `before` and `after`."""

    size: int
    step: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def overhanging(self) -> "Window":
        """With room for a last, partial window, as long as that starts before the input ends."""
        return self._replace(after=min(self.after + self.step, self.span) - 1)


def unfold(x: Tensor, slides: Sequence[Window], fill: float = 0) -> Tensor:
    """Replaces each spatial axis by two: the window's positions, and the elements in it."""
    first = x.ndim - len(slides)
    for axis, window in enumerate(slides, first):
        x = pad_axis(x, axis, window.before, window.after, fill)
        require_size(window.span, "<=", x.sizes[axis], "the kernel must fit in the padded input")
    for axis, window in reversed(list(enumerate(slides, first))):
        x = windows(x, axis, window.size, window.step, window.dilation)
    return x


def fold(patches: Tensor, slides: Sequence[Window]) -> Tensor:
    """The transpose of `unfold`: adds overlapping windows, and drops the padding. `after` may be negative."""
    for axis, window in enumerate(slides, patches.ndim - 2 * len(slides)):
        sizes = patches.sizes
        covered: Size = (sizes[axis] - 1) * window.step + window.span
        length = covered - window.before - window.after
        for size in (sizes[axis], length):
            require_size(1, "<=", size, "the input and the output must not be empty")
        whole = Zero(patches.type.with_shape((*sizes[:axis], covered, *sizes[axis + 2 :])))
        summed = windows.definition.rules["transpose"](
            patches, whole, axis=axis, size=window.size, step=window.step, dilation=window.dilation
        )
        patches = slice_axis(pad_axis(summed, axis, 0, max(-window.after, 0)), axis, window.before, 1, length)
    return patches
