"""CSV that is safe to open in a spreadsheet. Needs only the standard library."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from mrsynth.atomic import write_text

# A spreadsheet runs a cell that starts with one of these as a formula. The apostrophe is here so that `from_cell`
# can tell our own from the user's.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. Numbers stay numbers, None is an empty cell, and text never becomes a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_to_cell(value) for value in row] for row in (header, *rows))
    # Excel reads a file as UTF-8 only if it starts with the byte order mark.
    write_text(path, "\ufeff" + text.getvalue())


def from_cell(cell: str) -> str:
    """The text that `write_csv` was given for a cell."""
    return cell[1:] if cell.startswith("'") and _is_guarded(cell[1:]) else cell


def _to_cell(value: object) -> object:
    if isinstance(value, str | Path) and _is_guarded(str(value)):
        return f"'{value}"
    return value


def _is_guarded(text: str) -> bool:
    return text.lstrip(" ").startswith(_GUARDED)
