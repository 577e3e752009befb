"""Runs cases in a child process, so that a crash or a hang is a result like any other."""

import gc
import multiprocessing
import signal
import traceback
from collections import Counter
from typing import NamedTuple

CPU_SECONDS = 20


class Failure(NamedTuple):
    kind: str
    """The same for two failures that may well have one cause."""
    details: str


def outcomes(function, items):
    """For each item, the counts that `function` gives, or its `Failure`."""
    context, items = multiprocessing.get_context("fork"), list(items)
    while items:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(function, items, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while items:
                item, outcome = items.pop(0), _receive(receiver, child)
                yield item, outcome
                # A failure may have damaged the child's memory.
                if not isinstance(outcome, Counter):
                    break
        finally:
            child.kill()
            child.join()


def _receive(receiver, child):
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        cause = "a hang" if child.exitcode == -signal.SIGPROF else f"exit code {child.exitcode}"
        return Failure(cause, f"the process ended with {cause}")


def _serve(function, items, sender):
    gc.freeze()
    gc.set_threshold(50_000)
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            sender.send(function(item))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} in {place.name}"
            sender.send(Failure(kind, "".join(traceback.format_exception(error, limit=-4))))
            return
