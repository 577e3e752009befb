"""Times primir against its peers, and prints Markdown. Progress goes to standard error.

python -m benchmarks --json all.json --chart speed.svg
python -m benchmarks chains --rows rmsnorm --peers JAX
python -m benchmarks matmul --load all.json --json all.json     replaces one suite of a saved run
"""

import argparse
import sys
import time
from dataclasses import replace

from benchmarks import results, tables
from benchmarks.hardware import Hardware
from benchmarks.harness import MODULES, Contest, Disagreement, Settings, Timing, is_peer
from benchmarks.results import Row
from benchmarks.suites import SUITES


def parse(argv):
    parser = argparse.ArgumentParser(
        "python -m benchmarks", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add, peers = parser.add_argument, ["NumPy", *(name for name in MODULES if name != "primir")]
    add(
        "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}\n(default: all, or none with --load)"
    )
    add(
        "--rows",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help="only the rows whose names contain one of these",
    )
    add("--peers", nargs="*", default=peers, choices=peers, metavar="PEER", help=", ".join(peers))
    add("--forms", nargs="+", metavar="FORM", help="jvp, grad, laplacian, plain, attention")
    add("--thorough", action="store_true", help="also run the peers' forms that take long to compile")
    add("--threads", type=int, default=Settings().threads, help="default: %(default)s")
    add("--patience", type=float, default=Settings.patience, help="seconds for a peer's first call")
    add("--load", metavar="FILE", help="start from the rows that --json saved")
    add("--json", metavar="FILE", help="save the rows, after each suite")
    add("--chart", metavar="FILE", help="draw an SVG")
    options = parser.parse_args(argv)
    for suite in set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {suite!r}; there are {', '.join(SUITES)}")
    if not 1 <= options.threads <= Settings().threads:
        parser.error(f"--threads must be from 1 to {Settings().threads}")
    return options


def run_event(suite, event, options, hardware):
    def is_chosen(contender):
        in_forms = not options.forms or contender.form in ("", *options.forms)
        return in_forms and contender.library in ("primir", *options.peers)

    costly = {} if options.thorough else event.costly
    chosen = list(filter(is_chosen, event.contenders))
    skipped = [Timing(c.library, c.form, left_out=costly[c]) for c in chosen if c in costly]
    settings = replace(Settings(options.threads, patience=options.patience), **event.settings)
    with Contest([c for c in chosen if c not in costly], settings) as contest:
        for name, case in event.cases.items():
            if not any(text.lower() in name.lower() for text in options.rows):
                continue
            row, start = Row(suite, name), time.perf_counter()
            try:
                row.timings = contest.run(*case.arguments) + skipped
            except Disagreement as error:
                row.failure = str(error)
            for timing in row.timings:
                if timing.left_out and not is_peer(timing):
                    row.failure = f"{timing.name}: {timing.left_out}"
            if row.ours and case.bytes_read:
                row.floor = hardware.floor(case.flops, case.bytes_read + row.ours.result_bytes)
            found = ", ".join(f"{t.name} {tables.duration(t.seconds)}" for t in row.timings if t.seconds)
            print(f"[{time.perf_counter() - start:3.0f} s] {name}: {row.failure or found}", file=sys.stderr)
            yield row


def main(argv=None):
    options = parse(argv)
    suites = options.suites or ([] if options.load else list(SUITES))
    description, loaded = results.load(options.load) if options.load else ("", [])
    if suites:
        hardware = Hardware(options.threads)
        description = str(hardware)
    print(f"{description}\n", flush=True)

    rows = {(row.suite, row.name): row for row in loaded}
    for suite, events in SUITES.items():
        for event in events() if suite in suites else ():
            rows |= {(suite, row.name): row for row in run_event(suite, event, options, hardware)}
        if found := [row for row in rows.values() if row.suite == suite]:
            print(tables.suite_section(suite, found), flush=True)
            if options.json:
                results.save(options.json, description, rows.values())
    rows = sorted(rows.values(), key=lambda row: list(SUITES).index(row.suite))
    if not rows:
        sys.exit(f"no row's name contains {' or '.join(options.rows)}")
    print(tables.targets_section(rows))
    if options.chart:
        from benchmarks.chart import draw

        draw(options.chart, description, rows)
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
