"""`primir report`."""

from pathlib import Path
from typing import Annotated

import typer

from primir.cli.options import Gradients, Inputs, Model, Shapes
from primir.cli.terminal import say, working
from primir.errors import ArgumentError


def report(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    inputs: Inputs = None,
    shapes: Shapes = None,
    grad: Gradients = None,
) -> None:
    """Writes an HTML page of a model's nodes, ops, kernels and timings. Missing inputs are made up."""
    from primir.cli.subject import Subject
    from primir.explain.call import Call
    from primir.explain.reporting import write_report

    if output.suffix not in (".html", ".htm"):
        raise ArgumentError(f"the report is a .html file, not {str(output)!r}")
    subject = Subject(model, inputs, shapes, grad)
    with working("profiling"):
        try:
            write_report(Call.of(subject.program, tuple(subject.arguments()), {})._replace(name=model.name), output)
        except OSError as error:
            raise ArgumentError(f"cannot write {output}: {error.strerror}") from None
    say(f"wrote {output}")
