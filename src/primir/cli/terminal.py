"""All that the commands print. Names come from files, so they are shown as text and never interpreted."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

_QUIET_SECONDS = 2.0


def plain(text: object) -> str:
    """One line, with escapes in place of control characters."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def say(text: object) -> None:
    """A result, on standard output."""
    _write(sys.stdout, plain(text))


def note(text: object) -> None:
    """A remark, on standard error."""
    _write(sys.stderr, plain(text))


def table(rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len

    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    for row in cells:
        say("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths)).rstrip())


@contextmanager
def working(task: str) -> Iterator[None]:
    """Shows a spinner on a terminal. Anywhere else, it prints a line if the work turns out to be long."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(plain(task))):
            yield
        return
    timer = threading.Timer(_QUIET_SECONDS, note, [f"{task}..."])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _write(stream: TextIO, line: str) -> None:
    encoding = stream.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
