"""Reads and writes NumPy's files, without pickle."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from primir.errors import ArgumentError, FormatError


def read_arrays(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array in a `.npy` file, or those in a `.npz` file."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile):
        raise FormatError(f"{path} is not a whole .npy or .npz file of numbers") from None


def write_arrays(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    """Like `np.savez`, which cannot take the name `file`, for one. NumPy has no bfloat16, so that widens."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name:
                raise FormatError(f"a .npz file cannot hold the name {name!r}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                storable = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(member, storable, allow_pickle=False)


def read_inputs(options: Sequence[str] | None) -> dict[str, np.ndarray]:
    given: dict[str, np.ndarray] = {}
    for option in options or ():
        # A name and a path may both hold an equals sign.
        cuts = [(option[:i], option[i + 1 :]) for i, c in enumerate(option) if c == "="] + [("", option)]
        name, path = next((cut for cut in cuts if Path(cut[1]).is_file()), cuts[0])
        loaded = read_arrays(Path(path))
        if isinstance(loaded, Mapping) == bool(name):
            raise ArgumentError(f"--input takes NAME=FILE.npy or FILE.npz, not {option!r}")
        arrays = loaded if isinstance(loaded, Mapping) else {name: loaded}
        for name in arrays.keys() & given.keys():
            raise ArgumentError(f"input {name!r} is given twice")
        given |= arrays
    return given
