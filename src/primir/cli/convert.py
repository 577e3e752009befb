"""`primir convert`."""

import re
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from primir.cli.options import Gradients, Inputs, Model, Plugins, Shapes, load_plugins, writing
from primir.cli.terminal import note, say, table, working
from primir.errors import ArgumentError, ExportError


def convert(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx or .primir file to write.")],
    inputs: Inputs = None,
    shapes: Shapes = None,
    grad: Gradients = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="Conv,Add,...|@FILE", help="The only ONNX op types to write. Repeatable."),
    ] = None,
    opset: Annotated[int, typer.Option(help="The ONNX opset, from 11 up.")] = 20,
    outputs: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The outputs to keep, or any tensors of an ONNX model."),
    ] = None,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Permits approximations where the list has no exact way.")
    ] = False,
    tolerance: Annotated[
        float | None, typer.Option(help="The largest error to accept, as a share of each output's scale.")
    ] = None,
    check: Annotated[bool, typer.Option(help="Compares the result with the source before writing.")] = True,
    plugins: Plugins = None,
) -> None:
    """Writes a model as ONNX, in the ops of a list, or as a .primir file."""
    from primir.cli.conversion import Conversion
    from primir.frontend.files import is_onnx, load
    from primir.ir import TensorType
    from primir.onnx.export import Export, Target

    if not is_onnx(output) and (allow or approximate):
        raise ArgumentError("--allow and --approximate are for .onnx files")
    if tolerance is not None and not tolerance >= 0:
        raise ArgumentError(f"--tolerance cannot be {tolerance}")
    target = Target(opset, _op_types(allow) if allow else None)
    load_plugins(plugins)
    names = [name for option in outputs or () for name in option.split(",")]
    conversion = Conversion(model, inputs, shapes, grad or [], names)
    program = conversion.converted(target if is_onnx(output) else None)
    write, approximated = program.save, False
    if is_onnx(output):
        try:
            with working("converting"):
                export = Export(program, target, approximate)
        except ExportError as error:
            for line in (f"error: {error.lines[0]}", *error.lines[1:], "nothing was written"):
                note(line)
            sys.exit(1)
        write, approximated = export.write, bool(export.approximations)  # type: ignore[assignment]
        say(f"opset {target.opset}: " + ", ".join(f"{n} {op}" for op, n in export.op_types.most_common()))
        for approximation, count in export.approximations.items():
            say(f"approximated {approximation} ({count})")
    errors = {}
    if check:
        with working("checking"), tempfile.TemporaryDirectory() as folder, writing(Path(folder)):
            write(draft := Path(folder) / f"converted{output.suffix}")
            errors = conversion.errors(load(draft))
    rows = [("input", port.name, TensorType(port.shape, port.dtype), "") for port in program.inputs]
    for port in program.outputs:
        error_text = f"error {errors[port.name]:.1e} of its scale" if errors else ""
        rows.append(("output", port.name, TensorType(port.shape, port.dtype), error_text))
    table(rows)
    if not approximated or tolerance is not None:
        conversion.require_close(errors, tolerance)
    with writing(output):
        write(output)
    say(f"wrote {output}")


def _op_types(options: list[str]) -> list[str]:
    """A file lists them between commas or white space, and `#` starts a comment."""
    texts = []
    for option in options:
        try:
            texts.append(Path(option[1:]).read_text("utf-8-sig") if option.startswith("@") else option)
        except (OSError, UnicodeError) as error:
            raise ArgumentError(f"cannot read {option[1:]}: {getattr(error, 'strerror', error)}") from None
    return re.sub(r"#.*", "", "\n".join(texts)).replace(",", " ").split()
