"""Tables as aligned text, and as CSV that is safe to open in a spreadsheet. Needs only the standard library."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mrsynth.outputs.atomic import write_text

Table = tuple[list[str], list[list[object]]]
"""A header, and rows."""

# A spreadsheet runs a cell that starts with one of these as a formula. The apostrophe is here so that a reader can tell
# the one that we add from the user's own.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


@dataclass(frozen=True)
class PrintedTable:
    """A table whose cells are rounded for reading, and which is the same in every format."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[object]]

    @property
    def lines(self) -> list[Sequence[object]]:
        """The header, and then the rows."""
        return [self.header, *self.rows]


def is_formula(text: str) -> bool:
    """Whether the text needs an apostrophe before it to stay text in a spreadsheet."""
    return text.lstrip(" ").startswith(_FORMULA_STARTS)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. Numbers stay numbers, None is an empty cell, and text never becomes a formula."""
    write_text(path, csv_text(header, rows))


def csv_text(
    header: Sequence[str], rows: Iterable[Sequence[object]], needs_apostrophe: Callable[[str], bool] = is_formula
) -> str:
    """What `write_csv` writes. Text for which `needs_apostrophe` holds gets one before it."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str | Path) and needs_apostrophe(str(value)) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in (header, *rows))
    # Excel reads a file as UTF-8 only if it starts with the byte order mark.
    return "\ufeff" + text.getvalue()


def shown(value: object) -> str:
    """A cell as people read it: four significant digits, and a dash where there is no figure."""
    if value is None:
        return "-"
    return f"{value:.{4 if abs(value) < 1e4 else 6}g}" if isinstance(value, float) else str(value)


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """A line for each of the `rows`, with the columns below one another."""
    lines = [[shown(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def plain_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table for a terminal."""
    return "\n".join(aligned([header, *rows]))
