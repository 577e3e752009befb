"""Stored tensors as read-only arrays: inline, sparse, or in a file beside the model."""

import math
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from primir.errors import FormatError, UnsupportedError
from primir.frontend.importing.encodings import refuse_lfs_pointer
from primir.frontend.importing.limits import MAX_SPARSE_ELEMENTS, check_shape
from primir.ir.types import DTYPES

_SUPPORTED: dict[int, np.dtype] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES.values()}
_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def dtype_of(element_type: int) -> np.dtype:
    if element_type not in _SUPPORTED:
        raise UnsupportedError(f"the element type {type_name(element_type)} is not supported")
    return _SUPPORTED[element_type]


def read_tensor(proto: TensorProto, folder: Path | None, raw: memoryview | None = None) -> np.ndarray:
    """`raw` is the tensor's raw data, if that was split off. External data must lie inside `folder`."""
    what, shape = f"tensor {proto.name!r}", tuple(proto.dims)
    check_shape(shape, what)
    data: np.ndarray | None
    try:
        dtype = helper.tensor_dtype_to_np_dtype(proto.data_type)
        bits = _BITS.get(type_name(proto.data_type).upper(), 8 * dtype.itemsize)
        if proto.data_location == TensorProto.EXTERNAL:
            data = _read_external(proto, folder, -(-math.prod(shape) * bits // 8))
        else:
            data = None if raw is None else np.frombuffer(raw, np.uint8)
        if data is None:
            array = numpy_helper.to_array(proto)
        elif proto.data_type in _SUPPORTED:
            array = (data != 0 if dtype == np.bool_ else data.view(dtype)).reshape(shape)
        else:
            packed = TensorProto(dims=shape, data_type=proto.data_type, raw_data=data.tobytes())
            array = numpy_helper.to_array(packed)
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError):
        wanted = f"{type_name(proto.data_type)}{list(shape)}"
        raise FormatError(f"the data of {what} does not make up a {wanted}; the file is damaged") from None
    array.flags.writeable = False
    return array


def read_sparse(proto: SparseTensorProto, folder: Path | None) -> np.ndarray:
    what = f"sparse tensor {proto.values.name!r}"
    check_shape(proto.dims, what, MAX_SPARSE_ELEMENTS)
    values, indices = read_tensor(proto.values, folder), read_tensor(proto.indices, folder)
    dense = np.zeros(tuple(proto.dims), values.dtype)
    try:
        (dense if indices.ndim == 2 else dense.reshape(-1))[tuple(np.atleast_2d(indices.T))] = values
    except (IndexError, ValueError):
        raise FormatError(f"the indices of {what} do not fit its shape; the file is damaged") from None
    dense.flags.writeable = False
    return dense


def _read_external(proto: TensorProto, folder: Path | None, size: int) -> np.ndarray:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
    if offset < 0 or int(entries.get("length") or size) < size:
        raise ValueError(entries)
    if folder is None:
        raise FormatError(f"its weights are in the file {location!r}, so load it by its path, not as bytes")
    path = _inside(folder, location)
    if not path.is_file():
        raise FormatError(f"its weights file {location!r} is missing; put it in {folder}")
    with path.open("rb") as file:
        refuse_lfs_pointer(file.read(64), f"its weights file {location!r}")
        if offset + size > os.fstat(file.fileno()).st_size:
            raise FormatError(
                f"its weights file {location!r} ends before tensor {proto.name!r} does; download it again"
            )
        file.seek(offset)
        return np.fromfile(file, np.uint8, size)


def _inside(folder: Path, location: str) -> Path:
    """The file that a model names, unless that lies outside its folder."""
    if location and not os.path.isabs(location):
        path, root = Path(os.path.realpath(folder / location)), folder.resolve()
        if path.is_relative_to(root) or _in_hub_cache(root, location, path):
            return path
    raise FormatError(f"it names the weights file {location!r}, which is outside its own folder")


def _in_hub_cache(folder: Path, location: str, target: Path) -> bool:
    """The Hugging Face cache links each file under `repo/snapshots` to one in `repo/blobs`."""
    stores = (parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots")
    return ".." not in Path(location).parts and target.parent in stores
