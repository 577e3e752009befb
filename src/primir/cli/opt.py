"""`primir opt`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from primir.cli.options import Plugins, load_plugins, writing
from primir.cli.terminal import listing, note
from primir.errors import ArgumentError, FormatError, ParseError

if TYPE_CHECKING:
    from primir.frontend.program import Program


def opt(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model, a program's text, or - for input.")],
    passes: Annotated[str, typer.Option(metavar="A,B", help="The passes to run, in order.")] = "",
    whitelist: Annotated[str | None, typer.Option(metavar="A,B", help="Decompose only these ops.")] = None,
    blacklist: Annotated[str | None, typer.Option(metavar="A,B", help="Never decompose these ops.")] = None,
    print_after_all: Annotated[
        bool, typer.Option("--print-after-all", help="Print the program after each pass, on standard error.")
    ] = False,
    timing: Annotated[
        bool, typer.Option("--timing", help="Print each pass's time and op counts, on standard error.")
    ] = False,
    provenance: Annotated[bool, typer.Option(help="Print names, roles and origins.")] = True,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .primir file to write instead of printing.")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Runs passes on a program, and prints or saves the result."""
    from primir.frontend.pass_manager import PassManager
    from primir.frontend.passes import decompose
    from primir.ir.printer import format_graph

    load_plugins(plugins)
    if (whitelist, blacklist) != (None, None) and "decompose" not in _names(passes):
        raise ArgumentError("--whitelist and --blacklist need decompose among the --passes")
    allowed = None if whitelist is None else _names(whitelist)
    chosen = partial(decompose, whitelist=allowed, blacklist=_names(blacklist or ""))
    manager = PassManager(
        [chosen if name == "decompose" else name for name in _names(passes)],
        print_after_all=sys.stderr if print_after_all else None,
    )
    program = manager(read_program(file))
    for line in manager.report().splitlines() if timing else ():
        note(line)
    if output:
        with writing(output):
            program.save(output)
    else:
        listing(format_graph(program.graph, provenance))


def _names(option: str) -> list[str]:
    return option.replace(",", " ").split()


def read_program(file: Path) -> "Program":
    """A model by its suffix, and anything else as text."""
    from primir.frontend.files import load, reader_of
    from primir.frontend.text import parse

    if reader_of(file):
        return load(file)
    try:
        return parse((sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()).decode("utf-8"))
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FormatError(f"{file} is neither a model nor text in UTF-8") from None
    except ParseError as error:
        raise FormatError(f"{file}:{error.line}:{error.column}: {error.message}") from None
