"""Checks random programs, and prints each failure as a small program: python -m tests.fuzz --count 1000"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter

from tests.fuzz import recipes
from tests.fuzz.campaign import failures

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("--start", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=1000)
parser.add_argument("--seeds", type=int, nargs="+", help="these seeds alone")
parser.add_argument("--no-shrink", action="store_true")
parser.add_argument("--often", nargs="+", default=[], metavar="RECIPE", help="kinds of line to favour")
options = parser.parse_args()

for name in options.often:
    recipes.RECIPES[getattr(recipes, name)] = (30, 30)
seeds = options.seeds or range(options.start, options.start + options.count)
counts, started = Counter(), time.monotonic()
with tempfile.TemporaryDirectory() as os.environ["PRIMIR_CACHE_DIR"]:
    for report in failures(seeds, counts, shrinks=not options.no_shrink):
        print(report, end="\n\n", flush=True)
print(f"{dict(counts)} in {time.monotonic() - started:.0f} s, {sum(os.times()[:4]):.0f} s of CPU")
sys.exit(bool(counts["failed"]))
