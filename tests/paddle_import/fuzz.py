"""Damages the fixtures at random. Each must give a result or a `pr.Error`, within caps on time and memory.

python -m tests.paddle_import.fuzz FIRST_SEED COUNT
"""

import copy as copying
import random
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import primir as pr
from primir.ir import verify
from primir.paddle.importer import supported_op_types
from tests.paddle_import.fixtures import NAMES, calls, copy, document

NUMBERS = [0, 1, -1, 2, 3, -2, 7, 100, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63), 10**30]
OTHERS = [None, True, 0.5, -0.0, 1e300, "", "NHWC", "SAME", [], {}, [[]], [1, 2, 3], {"%": 1}]


def places(node):
    """Each container in a document, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if key != "OA" and isinstance(node[key], dict | list):
            yield from places(node[key])


def damage_program(model, rng):
    everywhere = list(places(model))
    kind = rng.choice(["number", "number", "operand", "op", "value", "drop", "repeat"])
    wanted = {
        "number": lambda node, key: key == "D" and isinstance(node[key], int | float),
        "operand": lambda node, key: key == "%",
        "op": lambda node, key: key == "#" and "I" in node,
        "repeat": lambda node, key: isinstance(node, list),
    }.get(kind, lambda node, key: True)
    node, key = rng.choice([place for place in everywhere if wanted(*place)] or everywhere)
    if kind == "drop":
        del node[key]
    elif kind == "repeat" and isinstance(node, list):
        node.insert(rng.randrange(len(node)), copying.deepcopy(node[key]))
    else:
        options = {
            "number": NUMBERS,
            "operand": range(-3, 60),
            "op": [f"1.{n}" for n in supported_op_types()],
        }
        node[key] = copying.deepcopy(rng.choice(options.get(kind, NUMBERS + OTHERS)))


def damage_bytes(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.randrange(min(len(data), rng.choice([32, len(data)])))] = rng.randrange(256)
    path.write_bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])


def outcome(seed, folder):
    rng = random.Random(seed)
    name = rng.choice(NAMES)
    model = document(name)
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 3])):
        damage_program(model, rng)
    path = copy(name, folder, model)
    if model == document(name):
        damage_bytes(rng.choice(sorted(folder.glob(f"{name}.*"))), rng)
    try:
        program = pr.load(path)
    except pr.Error:
        return "refused"
    verify(program.graph)
    # A changed loop may rightly never end.
    call = calls(name)[0]
    if b"1.while" in path.read_bytes() or any(port.name not in call for port in program.inputs):
        return "loaded"
    try:
        pr.Program(program.graph, "reference")(*(call[port.name] for port in program.inputs))
    except pr.Error:
        return "failed to run"
    return "ran"


def time_out(*_):
    raise RuntimeError("ten CPU seconds have passed")


def main(first, count):
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    signal.signal(signal.SIGPROF, time_out)
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            signal.setitimer(signal.ITIMER_PROF, 10)
            try:
                tally[outcome(seed, Path(folder))] += 1
            except Exception:
                tally["crashed"] += 1
                print(f"seed {seed}:", traceback.format_exc(-3), flush=True)
    print(dict(tally))
    return bool(tally["crashed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
