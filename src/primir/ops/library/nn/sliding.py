"""Sliding windows over the trailing, spatial axes: what convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

from primir.ops.core.sources import require_size
from primir.ops.core.views import expand_dims, pad_axis, slice_axis, windows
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

    def length(self, count: Size) -> Size:
        """The size of the shortest axis with `count` windows. `after` may be negative."""
        length = (count - 1) * self.step + self.span - self.before - self.after
        for size in (count, length):
            require_size(1, "<=", size, "the input and the output must not be empty")
        return length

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
        x = expand_dims(x, axis + 1) if window[:2] == (1, 1) else windows(x, axis, *window[:3])
    return x


def fold(patches: Tensor, slides: Sequence[Window], lengths: Sequence[Size] = ()) -> Tensor:
    """The transpose of `unfold`: adds overlapping windows, and drops the padding.

    The result's spatial sizes are `lengths`, or else the least that have so many windows.
    """
    first = patches.ndim - 2 * len(slides)
    lengths = lengths or [window.length(count) for window, count in zip(slides, patches.sizes[first::2])]
    for axis, (window, length) in enumerate(zip(slides, lengths), first):
        sizes, padded = patches.sizes, window.before + length + max(window.after, 0)
        whole = Zero(patches.type.with_shape((*sizes[:axis], padded, *sizes[axis + 2 :])))
        summed = windows.definition.rules["transpose"](
            patches, whole, axis=axis, size=window.size, step=window.step, dilation=window.dilation
        )
        patches = slice_axis(summed, axis, window.before, 1, length)
    return patches
