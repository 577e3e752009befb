"""`primir report`."""

from pathlib import Path
from typing import Annotated

import typer

from primir.cli.options import Gradients, Inputs, Model, Plugins, Shapes, load_plugins, writing
from primir.cli.terminal import say, working
from primir.errors import ArgumentError


def report(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    inputs: Inputs = None,
    shapes: Shapes = None,
    grad: Gradients = None,
    plugins: Plugins = None,
) -> None:
    """Writes an HTML page of a model's nodes, ops, kernels and timings. Missing inputs are made up."""
    from primir.cli.arrays import read_inputs
    from primir.cli.subject import Subject
    from primir.explain.call import Call
    from primir.explain.reporting import write_report

    if output.suffix not in (".html", ".htm"):
        raise ArgumentError(f"the report is a .html file, not {str(output)!r}")
    load_plugins(plugins)
    subject = Subject(model, read_inputs(inputs), shapes, grad)
    with working("profiling"), writing(output):
        write_report(Call.of(subject.program, subject.arguments(), {}, model.name), output)
    say(f"wrote {output}")
