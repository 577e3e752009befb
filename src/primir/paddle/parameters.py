"""The `.pdiparams` file: one record for each parameter, in the order of their names, which it lacks."""

import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from primir.errors import FormatError
from primir.frontend.importing.encodings import Malformed, fields, read_varint, refuse_lfs_pointer
from primir.frontend.importing.limits import check_shape
from primir.ir import TensorType
from primir.ir.types import DTYPES
from primir.paddle.model import Declared

_DTYPES = dict(enumerate(["bool", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {20: "uint8", 21: "int8", 22: "bfloat16"}
# A version, the number of levels of nested sequences, another version, and the length of the descriptor.
_HEADER = struct.Struct("<IQII")
_DTYPE_FIELD, _SIZE_FIELD = 1, 2
_MAX_DESCRIPTOR = 1024


def read_parameters(path: Path, declared: Mapping[str, Declared]) -> dict[str, np.ndarray]:
    what = f"its weights file {path.name!r}"
    if not path.is_file():
        raise FormatError(f"{what} is missing; put it in {path.absolute().parent}")
    arrays = {}
    with path.open("rb") as file:
        refuse_lfs_pointer(file.read(64), what)
        file.seek(0)
        for name in sorted(declared):
            try:
                arrays[name] = _record(file, name, declared[name])
            except EOFError:
                raise FormatError(f"{what} ends before {name!r} does; download it again") from None
            except Malformed:
                raise FormatError(f"{what} is damaged at {name!r}; download it again") from None
        if file.read(1):
            raise FormatError(f"{what} holds more than the model's parameters, so it is another model's")
    return arrays


def _record(file: BinaryIO, name: str, declared: Declared) -> np.ndarray:
    version, levels, tensor_version, length = _HEADER.unpack(_take(file, _HEADER.size).data)
    if version or levels or tensor_version or length > _MAX_DESCRIPTOR:
        raise Malformed
    dtype, shape = _descriptor(_take(file, length).data)
    check_shape(shape, f"the parameter {name!r}")
    fits = len(shape) == len(declared.shape) and all(b in (a, None) for a, b in zip(shape, declared.shape))
    if dtype != declared.dtype or not fits:
        raise FormatError(
            f"its weights file holds {TensorType(shape, dtype)} where {name!r} should be "
            f"{declared.dtype}{list(declared.shape)}, so it is another model's"
        )
    data = _take(file, math.prod(shape) * dtype.itemsize)
    array = (data != 0 if dtype == np.bool_ else data.view(dtype)).reshape(shape)
    array.flags.writeable = False
    return array


def _descriptor(message: memoryview) -> tuple[np.dtype, list[int]]:
    code, shape = None, []
    for number, whole, _ in fields(message):
        if number == _DTYPE_FIELD:
            code, _ = read_varint(whole, 1)
        elif number == _SIZE_FIELD:
            shape.append(read_varint(whole, 1)[0])
    if code not in _DTYPES:
        raise Malformed
    return DTYPES[_DTYPES[code]], shape


def _take(file: BinaryIO, count: int) -> np.ndarray:
    if file.tell() + count > os.fstat(file.fileno()).st_size:
        raise EOFError
    return np.fromfile(file, np.uint8, count)
