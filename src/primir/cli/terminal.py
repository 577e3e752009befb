"""All that the commands print."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from primir.display import aligned, plain

_QUIET_SECONDS = 2.0


def say(text: object) -> None:
    """A result, on standard output."""
    _write(sys.stdout, plain(text))


def listing(text: str) -> None:
    """Lines in which every name is escaped already, on standard output."""
    _write(sys.stdout, text.removesuffix("\n"))


def note(text: object) -> None:
    """A remark, on standard error."""
    _write(sys.stderr, plain(text))


def table(rows: Iterable[Sequence[object]]) -> None:
    for line in aligned(rows):
        say(line)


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
