"""Reading and writing at indices, and ops whose result's size depends on data."""

from primir.onnx.registry import converts, pr
from primir.ops import Tensor
from primir.ops.contents import contents


@converts("Gather")
def _(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    # A fixed index is a view, and leaves nothing to check when the program runs.
    fixed = contents(indices.value) if indices.ndim == 0 and indices.dtype.kind == "i" else None
    return pr.take(x, indices if fixed is None or fixed.dtype == object else fixed.item(), axis=axis)
