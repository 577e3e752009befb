"""The forms of the ops, by subject."""

from primir.onnx.export.forms import (  # noqa: F401
    activations,
    arithmetic,
    bits,
    control,
    elementary,
    indexing,
    layers,
    products,
    reductions,
    sizes,
    views,
    windows,
)
