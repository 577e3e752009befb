"""Feeds damaged files to a reader, under caps on memory and time. Each must give a result or a `pr.Error`.

python -m tests.parsers.fuzz FORMAT... [--count N] [--seed S] [--wide] [--run] [--keep FOLDER]
"""

import argparse
import contextlib
import faulthandler
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np

import primir as pr
from primir.shape import evaluate, symbols_in
from tests.parsers.extremes import EXTREMES
from tests.parsers.formats import FORMATS

MAX_SECONDS = 15
MAX_BYTES = 1 << 30
NEXT, READ, RAN = range(3)


def run(program, rng):
    """Calls a small program on both back ends. Large ones may rightly take any time."""
    shapes = [value.shape for op in program.graph.walk() for value in op.operands + op.results]
    shapes += [port.shape for port in program.inputs]
    sizes = {name: rng.choice([0, 1, 3, 4]) for name in sorted(symbols_in(sum(shapes, ())))}
    if any(np.prod([abs(evaluate(size, sizes)) + 1.0 for size in shape]) > 1e6 for shape in shapes):
        return
    arrays = [
        np.ones([max(evaluate(n, sizes), 0) for n in port.shape], port.dtype) for port in program.inputs
    ]
    program = program.with_weights({name: np.array(array) for name, array in program.weights.items()})
    for backend in ("reference", "cpu"):
        with contextlib.suppress(pr.Error):
            pr.Program(program.graph, backend)(*arrays)


def work(format, files, path, options, counts):
    """In a child, which the first fault ends."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + MAX_BYTES,) * 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    while counts[NEXT] < len(files):
        rng = random.Random(f"{options.seed} {counts[NEXT]}")
        counts[NEXT] += 1
        path.write_bytes(files[counts[NEXT] - 1](rng))
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        try:
            program = format.read(path)
        except pr.Error as error:
            # Without the cap, that memory might have been taken.
            while error := error.__context__:
                assert not isinstance(error, MemoryError), "it asked for too much memory"
            continue
        counts[READ] += 1
        if options.run and program is not None and len(program.ops) + len(program.outputs) < 1000:
            with contextlib.suppress(pr.Error):
                run(program, rng)
                counts[RAN] += 1


def campaign(name, options):
    """The number of faults. Each is printed, and its file kept."""
    format, faults = FORMATS[name](options.wide), 0
    files = [format.damage] * options.count + [
        lambda rng, make=make: make() for make in EXTREMES.get(name, ())
    ]
    counts = np.frombuffer(mmap.mmap(-1, 24), np.int64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"input{format.suffix}")
        while counts[NEXT] < len(files):
            if not (child := os.fork()):
                try:
                    work(format, files, path, options, counts)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                faults += 1
                kept = options.keep / f"{name}-{options.seed}-{counts[NEXT] - 1}{format.suffix}"
                kept.write_bytes(path.read_bytes())
                cause = signal.Signals(-status).name if status < 0 else "an exception"
                print(f"FAULT {kept}: {cause}", file=sys.stderr, flush=True)
    print(f"{name}: {len(files)} tried, {counts[READ]} read, {counts[RAN]} run, {faults} faults", flush=True)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="+", choices=FORMATS)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--wide", action="store_true", help="start from every op's samples and ONNX's node tests"
    )
    parser.add_argument("--run", action="store_true", help="also compile and call what was read")
    parser.add_argument("--keep", type=Path, default=Path(), help="the folder for files that cause a fault")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.exit(any([campaign(name, options) for name in options.formats]))


if __name__ == "__main__":
    main()
