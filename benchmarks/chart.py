"""One bar for each row: how many times faster primir is than the fastest peer."""

from itertools import groupby

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.tables import times

_AHEAD, _BEHIND = "#2b7bba", "#d1603d"
_TABLE_ONLY = ("matmul", "variations")


def draw(path, hardware, rows):
    rows = [row for row in rows if row.ratio() and row.suite not in _TABLE_ONLY]
    suites = [list(group) for _, group in groupby(rows, lambda row: row.suite)]
    places = [rows.index(row) + gap / 2 for gap, suite in enumerate(suites) for row in suite]
    ratios = [row.ratio() for row in rows]

    figure = Figure(figsize=(8, 1.2 + 0.26 * (len(rows) + len(suites) / 2)), layout="constrained")
    axes = figure.subplots()
    colours = [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, ratio, row in zip(places, ratios, rows):
        label = f"{times(ratio)} {row.peer.library}"
        axes.annotate(label, (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(2), minor_locator=NullLocator(), major_formatter="{x:g}×")
    axes.set_xlim(min([0.9, *ratios]) / 1.1, max([1, *ratios]) * 2.5)
    axes.set_yticks(places, [row.name for row in rows], size=9)
    axes.set(xlabel=f"the fastest peer's time over primir's\n{hardware}", ymargin=0.01)
    axes.tick_params(left=False)
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "primir"}):
        figure.savefig(path, metadata={"Date": None})
