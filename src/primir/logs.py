"""Debug messages to module loggers. primir sets no handler and no level."""

import sys


def debug(logger: str, message: str, *arguments: object) -> None:
    # Nobody can be listening until `logging` is imported, which would add milliseconds to each start.
    if logging := sys.modules.get("logging"):
        logging.getLogger(logger).debug(message, *arguments, stacklevel=2)
