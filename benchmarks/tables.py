"""Results as Markdown. Every ratio is above 1 where primir is ahead."""

from collections import defaultdict
from statistics import geometric_mean

from benchmarks.harness import is_peer
from benchmarks.results import FUNCTION_SUITES, TARGETS, over


def duration(seconds):
    unit, name = next(
        pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0] or pair[0] < 1e-3
    )
    return f"{seconds / unit:.3g} {name}" if seconds < 999 * unit else f"{seconds / unit:.0f} {name}"


def times(ratio):
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.0f}×"


def table(records):
    """Of dicts from a heading to a cell. A column without any content is left out."""
    headings = list(dict.fromkeys(heading for record in records for heading in record))
    headings = [heading for heading in headings if any(record.get(heading) for record in records)]
    lines = [headings, ["---"] * len(headings), *([r.get(h) or "–" for h in headings] for r in records)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) if records else ""


def _cell(show, value):
    return value and show(value)


def _mebibytes(nbytes):
    return f"{nbytes / 2**20:.0f} MiB"


def _time_and_form(timing):
    return duration(timing.seconds) + (f" ({timing.form})" if timing.form else "")


def _peers(rows):
    return list(dict.fromkeys(t.library for row in rows for t in row.timings if is_peer(t)))


def _speed(row, peers):
    return {
        "row": row.name,
        **{library: _cell(_time_and_form, row.best(library)) for library in ("primir", *peers)},
        "ratio": _cell(lambda ratio: f"**{times(ratio)}**", row.ratio()),
        "ratio of nested `grad`": _cell(times, row.ratio("grad")),
        "limit": _cell(duration, row.floor),
        "primir's share of it": _cell("{:.0%}".format, row.ours and over(row.floor, row.ours.seconds)),
    }


def _costs(row, peers):
    return {
        "row": row.name,
        "first call, primir": _cell(duration, row.ours and row.ours.first_call),
        **{peer: _cell(duration, row.least("first_call", peer)) for peer in peers},
        "peak memory, primir": _cell(_mebibytes, row.ours and row.ours.memory),
        **{f"{peer} ": _cell(_mebibytes, row.least("memory", peer)) for peer in peers},
    }


def _notes(rows):
    omissions = defaultdict(dict)
    for row in rows:
        for timing in (t for t in row.timings if t.left_out and is_peer(t)):
            omissions[timing.library, timing.left_out].setdefault(row.name, []).append(timing.form)
    notes = [f"- **{row.name} failed**: {row.failure}\n" for row in rows if row.failure]
    for (library, reason), forms in omissions.items():
        places = (f"{name} ({', '.join(each)})" if any(each) else name for name, each in forms.items())
        notes.append(f"- {library} is left out of {'; '.join(places)}: {reason}.\n")
    return "".join(notes)


def suite_section(suite, rows):
    peers = _peers(rows)
    parts = [f"### {suite}\n", table([_speed(row, peers) for row in rows])]
    # In other suites, rows share their processes.
    if suite in (*FUNCTION_SUITES, "variations"):
        parts.append(table([_costs(row, peers) for row in rows]))
    return "\n".join(filter(None, [*parts, _notes(rows)]))


def targets_section(rows):
    def record(target, ratios):
        bounds = {"mean": target.mean, "each": target.each}
        return {
            "family": target.name,
            "rows": str(len(ratios)),
            "geometric mean": times(geometric_mean(ratios)) if all(ratios) else None,
            "worst row": times(min(ratios)),
            "target": ", ".join(f"{name} ≥ {bound}×" for name, bound in bounds.items() if bound),
            "met": "yes" if target.is_met(ratios) else "**no**",
        }

    return "### targets\n\n" + table([record(t, ratios) for t in TARGETS if (ratios := t.ratios(rows))])
