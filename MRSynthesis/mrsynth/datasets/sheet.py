"""The rows of a table, as spreadsheets save it."""

import csv
import datetime
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.reporting.tables import csv_text, is_formula

MAX_BYTES = 64 * 2**20
DELIMITERS = ",;\t|"
BLANKS = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "none", "null"}
MANGLED = re.compile(r"\d([.,]\d+)?E\+\d+|#[A-Z/0]+[!?]", re.IGNORECASE)  # what a spreadsheet makes of a long number
SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
YEAR_FIRST = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d")
MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
PLAIN_DATES = (*YEAR_FIRST, *MONTH_NAMED, "%d.%m.%Y", "%d.%m.%y")

Row = dict[str, str]


class Verbatim(str):
    """A cell that began with an apostrophe, which says that the rest is to be taken exactly as it stands."""

    __slots__ = ()


def sheet_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV from which `read_rows` gets every cell's text back."""
    return csv_text(header, rows, _needs_apostrophe)


def read_rows(path: Path, column_of: Callable[[str], str], key: str, lone: bool = False) -> dict[int, Row]:
    """The filled cells of each row below the header, by line number.

    Args:
        path: A CSV file in UTF-8.
        column_of: Turns a heading into a column's name, or into "" if the column is of no interest.
        key: The header is the first row with this column.
        lone: It may be the only column.
    """
    text = _text(path)
    for least, delimiter in product((2, 1) if lone else (2,), DELIMITERS):
        records = _records(text, delimiter)
        with suppress(csv.Error):  # under the wrong delimiter, quotes need not match
            for line, header in records:
                columns = [column_of(heading) for heading in header]
                if key in columns and len(columns) >= least:
                    return _filled(path, columns, _below(path, line, header, records, delimiter))
    raise MRSynthError(f"{path} has no '{key}' column. Save it as CSV, with a header row.")


def path_in(folder: Path, cell: str) -> Path:
    """Unless a file has just that name, a backslash is Windows' separator, and an accent may be encoded either way."""
    plain = cell.replace("\\", "/")
    spellings = (cell, plain, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain))
    paths = (folder / os.path.expanduser(text) for text in spellings)  # noqa: PTH111
    return next(filter(os.path.lexists, paths), folder / plain)


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise MRSynthError(f"{path} is larger than the limit for a table, {MAX_BYTES // 2**20} MiB.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise MRSynthError(f"{path}, line {line} is not UTF-8 text. Save the table as 'CSV UTF-8'.") from error


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells."""
    # A quote that is never closed swallows this last, empty row, and so gives itself away.
    lines = io.StringIO(f"{text}\n{delimiter * 1000}", newline="")
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _below(
    path: Path, line: int, header: list[str], records: Iterator[tuple[int, list[str]]], delimiter: str
) -> list[tuple[int, list[str]]]:
    """The rows below the header. A cell may span lines, but not so that it takes in what looks like another row."""
    rows, problem = [(line, header)], None
    try:
        rows.extend(records)
    except csv.Error:  # a cell of more than 128 KiB
        problem = f"below line {rows[-1][0]}"
    for line, cells in rows:
        spanning = [cell for cell in cells if re.search("[\r\n]", cell.strip()) and not cell.startswith("'")]
        swallowed = sum(cell.count(delimiter) for cell in spanning)
        if (spanning and swallowed >= len(header) - 1) or (swallowed and len(cells) < len(header)):
            problem = problem or f"on line {line}"
    if problem:
        raise MRSynthError(f'{path} has a quote (") {problem} that is not closed in its cell. Close it or delete it.')
    return [(line, cells) for line, cells in rows if cells != header]


def _filled(path: Path, columns: list[str], rows: Iterable[tuple[int, list[str]]]) -> dict[int, Row]:
    seen: set[str] = set()
    for column in filter(None, columns):
        if column in seen:
            raise MRSynthError(f"{path} has two columns for '{column.lstrip('=')}'. Rename or delete one.")
        seen.add(column)
    filled = {}
    for line, cells in rows:
        if not cells or cells[0].startswith("# "):
            continue
        values = list(map(_value, cells))
        if any(values[len(columns) :]):
            raise MRSynthError(f"{path}, line {line} has more cells than the header. Put quotes round the cell.")
        if row := {name: value for name, value in zip(columns, values, strict=False) if name and value}:
            filled[line] = row
    return filled


def _value(cell: str) -> str:
    if cell.startswith("'") and _needs_apostrophe(cell[1:]):
        return Verbatim(cell[1:])
    value = cell.replace("\0", "").strip().strip('"')  # fixed-width exports pad with NULs
    return "" if value.lower() in BLANKS else value


def _needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would run the text, or `read_rows` and its callers would tidy it or take it for a note."""
    return bool(text) and bool(
        is_formula(text)
        or text != text.strip().strip('"')
        or text.lower() in BLANKS
        or text.startswith("# ")
        or MANGLED.fullmatch(text)
        or re.search("[\r\n]", text)
        or not unicodedata.is_normalized("NFKC", text)
    )


def read_dates(path: Path, cells: Mapping[int, str]) -> dict[int, datetime.date]:
    """A column's dates, by line. 01/02/2024 is taken only if other lines show which number is the day."""
    readings = [
        {line: _date(cell, (*PLAIN_DATES, *order)) for line, cell in cells.items()}
        for order in (DAY_FIRST, MONTH_FIRST)
    ]
    whole = [{line: date for line, date in reading.items() if date} for reading in readings if all(reading.values())]
    if whole and whole[0] == whole[-1]:
        return whole[0]
    line = next(line for line in cells if not readings[0][line] or (whole and readings[0][line] != readings[1][line]))
    cause = "could have the day or the month first" if whole else "is not a date"
    raise MRSynthError(f"{path}, line {line}: '{cells[line]}' {cause}. Write dates as 2024-12-31.")


def _date(cell: str, forms: tuple[str, ...]) -> datetime.date | None:
    day = re.sub(r"[T ]\d\d?:\d\d.*", "", cell)
    if re.fullmatch(r"\d{5}", day):  # a date in a cell that is formatted as a number
        return SPREADSHEET_EPOCH + datetime.timedelta(int(day))
    for form in forms:
        with suppress(ValueError):
            if (date := datetime.datetime.strptime(day, form).date()).year >= 1800:
                return date
    return None
