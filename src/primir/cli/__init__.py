"""The `primir` command."""

import atexit
import gc
import sys

from primir.cli import terminal
from primir.errors import Error


def main() -> None:
    # Collections during the imports and at exit would take a quarter of a short run.
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from primir.cli.app import app

    try:
        app(prog_name="primir")
    except Error as error:
        terminal.note(f"error: {error}")
        sys.exit(1)
    finally:
        gc.set_threshold(*thresholds)
