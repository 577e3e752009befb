"""Text for a terminal. Names come from files, so they are shown as text and never interpreted."""

from collections.abc import Collection, Iterable, Sequence


def plain(text: object) -> str:
    """One line, with escapes in place of control characters."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.{2 if seconds < 1e-6 else 1}f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def aligned(rows: Iterable[Sequence[object]], right: Collection[int] = ()) -> list[str]:
    """The lines of a table. The columns in `right` are flush right."""
    from rich.cells import cell_len

    def pad(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return gap + cell if column in right else cell + gap

    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    return ["  ".join(pad(*item) for item in enumerate(row)).rstrip() for row in cells]
