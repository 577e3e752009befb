"""`primir run`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from primir.cli.options import Backend, Gradients, Inputs, Model, Plugins, Shapes, load_plugins, writing
from primir.cli.terminal import note, table, working
from primir.errors import ArgumentError

Arrays = dict[str, Any]


def run(
    model: Model,
    inputs: Inputs = None,
    shapes: Shapes = None,
    grad: Gradients = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npz file for the outputs.")
    ] = None,
    backend: Backend = "cpu",
    plugins: Plugins = None,
) -> None:
    """Runs a model once, and lists or saves its outputs."""
    from primir.atomic import replacing
    from primir.cli.arrays import read_inputs, write_arrays

    load_plugins(plugins)
    given = read_inputs(inputs)
    # The file opens first, so that a bad path costs no compilation.
    with writing(output), replacing(output) if output else nullcontext() as file:
        as_is = backend == "cpu" and not (shapes or grad)
        outputs = (as_is and _from_cache(model, given)) or _computed(model, given, shapes, grad, backend)
        if file:
            write_arrays(file, outputs)
    table(
        (
            name,
            f"{y.dtype.name}{list(y.shape)}",
            f"{float(y.min()):.6g} to {float(y.max()):.6g}" if y.size else "",
        )
        for name, y in outputs.items()
    )


def _from_cache(model: Path, given: Arrays) -> Arrays | None:
    """The outputs, if the code cache leads from the file to code for these inputs. No compiler is loaded."""
    from primir.onnx.source import ModelSource

    if model.suffix.lower() != ".onnx":
        return None
    source = ModelSource(model)
    outputs = source.prebuilt((), given)
    return dict(zip((port[0] for port in source.facts["outputs"]), outputs)) if outputs else None


def _computed(model: Path, given: Arrays, shapes: Shapes, grad: Gradients, backend: str) -> Arrays:
    from primir.cli.subject import Subject

    subject = Subject(model, given, shapes, grad, backend)
    if subject.made_up and not shapes:
        raise ArgumentError(
            f"no value was given for {', '.join(map(repr, subject.made_up))}; "
            "give --input NAME=FILE.npy, or --shape to run on made-up data"
        )
    arguments = subject.arguments()
    if subject.made_up:
        note(f"using made-up data for {', '.join(subject.made_up)}")
    with working("compiling and running"):
        results = subject.program(*arguments)
    names = [port.name for port in subject.program.outputs]
    return dict(zip(names, results if len(names) > 1 else [results]))
