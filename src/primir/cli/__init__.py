"""The `primir` command. A command is one module, and imports the compiler only when it runs."""

import sys

import typer

from primir.cli import bench, convert, ops, opt, report, run, show
from primir.cli.terminal import note
from primir.errors import Error

app = typer.Typer(
    help="Compiles, runs and differentiates tensor programs and models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (run.run, bench.bench, show.show, opt.opt, convert.convert, report.report, ops.ops):
    app.command()(_command)


def main() -> None:
    try:
        app(prog_name="primir")
    except Error as error:
        note(f"error: {error}")
        sys.exit(1)
