"""The commands. Each is one module, and imports the compiler only when it runs."""

from typing import Annotated

import typer

import primir
from primir.cli import bench, convert, ops, opt, report, run, show

app = typer.Typer(
    help="Compiles, runs and differentiates tensor programs and models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (run.run, bench.bench, show.show, opt.opt, convert.convert, report.report, ops.ops):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"primir {primir.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Prints the version.")
    ] = False,
) -> None:
    pass
