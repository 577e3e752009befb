"""Leads from a model file's contents straight to its cached code, with no pass run and no importer loaded.

An entry holds the object code, and says where in the file each weight lies. Weights that the compiler
derived are stored after the code.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primir.runtime.cache import MAX_BYTES, cache_key, read_entry, source_checksum, write_entry
from primir.runtime.entry import Input, Output
from primir.runtime.linking import Linkage, Variant, link, load_library


def _is_extended() -> bool:
    """A user's own rules and kernels change the code, and the file's checksum does not cover them."""
    return bool(getattr(sys.modules.get("primir.ops.registry"), "extended", None))


class Prebuilt:
    def __init__(self, contents: memoryview, checksum: str) -> None:
        self._contents, self._key = (
            np.frombuffer(contents, np.uint8),
            cache_key(source_checksum("frontend", "onnx"), checksum),
        )
        self._manifest: dict[str, Any]
        self._manifest, self._payload = read_entry(self._key) or ({}, b"")
        self.facts: Any = self._manifest.get("facts")
        """What `store` was told of the model. None if there is no entry."""
        self.variant: Variant | None = None

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[np.ndarray] | None:
        """None if there is no code for these arguments."""
        if self.variant is None:
            if not self._manifest or _is_extended():
                return None
            self.variant = link(self._linkage())
        named = self._manifest["names"][len(args) :]
        if len(named) != len(kwargs) or not all(name in kwargs for name in named):
            return None
        return self.variant([*args, *map(kwargs.__getitem__, named)])

    def _linkage(self) -> Linkage:
        manifest, buffers = self._manifest, (self._contents, self._payload)
        inputs = [Input(np.dtype(dtype), shape) for dtype, shape in manifest["inputs"]]
        outputs = [Output(np.dtype(dtype), *rest) for dtype, *rest in manifest["outputs"]]
        weights = [
            (np.ndarray(shape, f"u{itemsize}", buffers[is_stored], offset, strides), width)
            for is_stored, offset, shape, strides, itemsize, width in manifest["weights"]
        ]
        library = load_library(self._payload[: manifest["code"]])
        return Linkage(library, inputs, outputs, manifest["failures"], weights)

    def store(self, names: Sequence[str], facts: Any, linkage: Linkage) -> None:
        """`names` are the inputs'. `facts` is any JSON value."""
        ports: list[Input | Output] = [*linkage.inputs, *linkage.outputs]
        if self._manifest or _is_extended() or any(port.dtype.kind not in "biuf" for port in ports):
            return
        chunks: list[Any] = [linkage.library.code]
        weights, size = [], len(chunks[0])
        for array, width in linkage.weights:
            offset = array.ctypes.data - self._contents.ctypes.data
            if is_stored := not 0 <= offset < self._contents.size:
                offset, size, array = size, size + array.nbytes, np.ascontiguousarray(array)
                chunks.append(array.reshape(-1).view(np.uint8))
            if size > MAX_BYTES // 2:
                return
            weights.append((is_stored, offset, array.shape, array.strides, array.itemsize, width))
        manifest = {
            "names": names,
            "facts": facts,
            "code": len(chunks[0]),
            "inputs": [(port.dtype.name, port.shape) for port in linkage.inputs],
            "outputs": [(port.dtype.name, *port[1:]) for port in linkage.outputs],
            "failures": linkage.failures,
            "weights": weights,
        }
        write_entry(self._key, (manifest, b"".join(chunks)))
