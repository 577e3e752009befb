"""Times every op, alone in a `jit`, against the faster of NumPy and PyTorch, and lists the slowest.
Then times the fixed cost of each interface.

    python -m benchmarks.ops [TEXT ...]        only the rows that contain one of these
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import Contender, Contest, Disagreement, LeftOut, Settings
from benchmarks.interfaces import INTERFACES, prepare_interface
from benchmarks.op_cases import SIDES, expressions, operand
from benchmarks.results import Row
from benchmarks.tables import suite_section, times


def _primir(expression):
    import primir as pr

    names = {name: getattr(pr, name) for name in (*pr.__all__, "nn", "linalg", "random")}
    return expression.text, names, pr.jit, np.asarray


def _materialised(dense):
    """A view costs a peer nothing until it is read, while primir's results are arrays of their own."""

    def call(function, *arguments):
        result = function(*arguments)
        return list(map(dense, result)) if isinstance(result, tuple) else dense(result)

    return lambda function: partial(call, function)


def _numpy(expression):
    from scipy import special

    names = vars(special) | vars(np) | {"rng": np.random.default_rng(0)}
    names |= {name: partial(names[name], correction=0) for name in ("var", "std")}
    return (
        expression.numpy or expression.text,
        names,
        _materialised(partial(np.asarray, order="C")),
        np.asarray,
    )


def _torch(expression):
    import torch

    names = vars(torch) | {"nn": torch.nn.functional, "max": torch.amax, "min": torch.amin, "equal": torch.eq}
    names |= {name: partial(names[name], correction=0) for name in ("var", "std")}
    names |= {"bitwise_invert": torch.bitwise_not}
    return (
        expression.torch or expression.text,
        names,
        _materialised(torch.Tensor.contiguous),
        torch.from_numpy,
    )


def prepare(library, expression, side):
    text, names, compiled, put = library(expression)
    used = compile(text, text, "eval").co_names
    operands = {name: x for name in used if (x := operand(name, side, expression.domain)) is not None}
    function = eval(
        f"lambda {', '.join(operands)}: {text}", {name: names[name] for name in used if name in names}
    )
    call = partial(compiled(function), *map(put, operands.values()))
    if library is not _primir:
        try:
            call()
        except (NameError, AttributeError):
            raise LeftOut("it has no such function") from None
    return call


LIBRARIES = {"primir": _primir, "NumPy": _numpy, "PyTorch": _torch}


def _row(contest, suite, name, *case):
    row = Row(suite, name)
    try:
        timings = contest.run(*case)
        row.timings, row.failure = [timing for timing in timings if timing.seconds], timings[0].left_out
    except Disagreement as error:
        row.failure = str(error)
    print(
        f"{suite} {name}: {row.failure or (times(row.ratio()) if row.peer else 'no peer')}", file=sys.stderr
    )
    return row


def time_ops(chosen, size, threads):
    settings = Settings(threads, rounds=5, round_seconds=0.02)
    with Contest(
        [Contender(name, partial(prepare, f)) for name, f in LIBRARIES.items()], settings
    ) as contest:
        for expression in chosen:
            contest.settings = replace(settings, tolerance=np.inf) if expression.is_random else settings
            yield _row(contest, size, f"`{expression.text}`", expression, SIDES[size])


def time_interfaces(chosen, threads):
    libraries = dict.fromkeys(["primir", *(peer for name in chosen for peer in INTERFACES[name][1])])
    contenders = [Contender(library, partial(prepare_interface, library)) for library in libraries]
    with Contest(contenders, Settings(threads, rounds=3)) as contest:
        return [_row(contest, "interfaces", name, name) for name in chosen]


def _summary(size, rows, count):
    timed = sorted((row for row in rows if row.ratio()), key=Row.ratio)
    listed = suite_section(
        f"the slowest ops on {size} inputs", timed[:count] + [r for r in rows if r.failure]
    )
    if not (ratios := [row.ratio() for row in timed]):
        return listed
    mean, behind = times(geometric_mean(ratios)), sum(ratio < 0.5 for ratio in ratios)
    return f"{listed}\nOf {len(ratios)} expressions, {behind} are under 0.5×. The geometric mean is {mean}.\n"


def main():
    parts = [*SIDES, "interfaces"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("texts", nargs="*", default=[""], metavar="TEXT")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--threads", type=int, default=Settings().threads)
    parser.add_argument("--slowest", type=int, default=10, help="how many to list (default: %(default)s)")
    options, rows = parser.parse_args(), []

    def is_chosen(name):
        return any(text in name for text in options.texts)

    for part in options.parts:
        if part == "interfaces":
            found = time_interfaces(list(filter(is_chosen, INTERFACES)), options.threads)
            section = suite_section("the interfaces' fixed costs", found)
        else:
            found = list(time_ops([e for e in expressions() if is_chosen(e.text)], part, options.threads))
            section = _summary(part, found, options.slowest)
        if found:
            print(section, flush=True)
        rows += found
    if not rows:
        parser.error(f"nothing contains {' or '.join(options.texts)}")
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
