"""The arguments that the model commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from primir.errors import ArgumentError

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The model's file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=FILE",
        help="An input from a .npy file, or FILE.npz for all the inputs in it. Repeatable.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=1,3,224",
        help="The shape of an input, or the value of a named size. Repeatable.",
    ),
]
Gradients = Annotated[
    list[str] | None,
    typer.Option(
        "--grad",
        metavar="NAME",
        help="Adds NAME_grad, the gradient of the first output's sum by an input or a weight. Repeatable.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE.py",
        help="Python to run first, which declares ops, kernels or passes. Repeatable.",
    ),
]
Backend = Annotated[str, typer.Option(help="cpu for native code, or reference for NumPy.")]


@contextmanager
def writing(path: Path | None) -> Iterator[None]:
    """Makes one line of a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


def load_plugins(files: list[Path] | None) -> None:
    import runpy

    for file in files or ():
        if not file.is_file():
            raise ArgumentError(f"there is no plugin file {file}")
        runpy.run_path(str(file), run_name=file.stem)
