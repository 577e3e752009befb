"""`primir show`."""

from enum import StrEnum
from typing import Annotated

import typer

from primir.cli.options import Backend, Gradients, Inputs, Model, Plugins, Shapes, load_plugins
from primir.cli.terminal import listing, working


class Stage(StrEnum):
    imported = "imported"
    decomposed = "decomposed"
    kernels = "kernels"


def show(
    model: Model,
    stage: Annotated[Stage, typer.Option(help="How far to compile first.")] = Stage.imported,
    inputs: Inputs = None,
    shapes: Shapes = None,
    grad: Gradients = None,
    backend: Backend = "cpu",
    provenance: Annotated[bool, typer.Option(help="Print names, roles and origins.")] = True,
    plugins: Plugins = None,
) -> None:
    """Prints a model's program as text that `primir opt` reads. Sizes that the options give are fixed."""
    from primir.cli.arrays import read_inputs
    from primir.cli.subject import Subject
    from primir.frontend.lowering import lower
    from primir.frontend.passes import decompose
    from primir.ir.printer import format_graph

    load_plugins(plugins)
    subject = Subject(model, read_inputs(inputs), shapes, grad, backend)
    with working(f"compiling to the stage {stage}"):
        program = subject.specialized()
        if stage is not Stage.imported:
            program = decompose(program) if stage is Stage.decomposed else lower(program, backend)
    listing(format_graph(program.graph, provenance))
