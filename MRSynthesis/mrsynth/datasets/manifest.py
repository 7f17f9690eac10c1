"""A dataset as a CSV file: a row for each scan, as the pairing table saves it, or a row for each case."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import combined
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.names import without_prefix
from mrsynth.datasets.pairing import PAIRED, SKIPPED, UNPAIRED, UNUSED, Pairing
from mrsynth.datasets.scans import SPLIT_NAMES, Scan
from mrsynth.datasets.sheet import MANGLED, Row, Verbatim, path_in, read_dates, read_rows, sheet_text
from mrsynth.datasets.walk import files_below
from mrsynth.outputs.atomic import write_text
from mrsynth.volumes.contrast_names import MASK
from mrsynth.volumes.formats import is_volume_file, volume_stem

if TYPE_CHECKING:
    from mrsynth.volumes.dicom.series import Series

FORMAT_VERSION = 2
COLUMNS = (
    "subject",
    "case",
    "contrast",
    "status",
    "reason",
    "split",
    "date",
    "scan",
    "path",
    "series",
    "confirmed",
    "format",
)
SYNONYMS = {
    **dict.fromkeys(("patient", "participant", "subjectid", "patientid", "participantid"), "subject"),
    **dict.fromkeys(("file", "filename", "filepath", "folder"), "path"),
    "session": "visit",
    "description": "scan",
    "studydate": "date",
}
STATUSES = {"": False, PAIRED: False, UNPAIRED: False, UNUSED: False, "use": False, SKIPPED: True, "skip": True}
ANSWERS = {**dict.fromkeys(("", "no", "n", "false", "0"), False), **dict.fromkeys(("yes", "y", "true", "1", "x"), True)}
KEYWORDS = ("subject", "case", "visit", "contrast", "status", "split", "date", "confirmed")

SeriesIndex = dict[str, list["Series"]]  # by each label that names a series; "" names them all


def write_manifest(path: Path, pairing: Pairing) -> None:
    """Save the pairing table so that it reads back as it is. The caller decides whether `path` may be replaced."""
    rows = []
    for entry in pairing.entries:
        scan = entry.scan
        verdict = (scan.subject, scan.case, scan.contrast, entry.status, entry.reason, scan.split)
        place = (scan.name, scan.path.absolute(), scan.series)
        rows.append((*verdict, scan.date, *place, "yes" * scan.confirmed, FORMAT_VERSION))
    write_text(path, sheet_text(COLUMNS, rows))


def read_manifest(path: Path, contrasts: Contrasts) -> list[Scan]:
    """The scans that the manifest `path` lists. Their paths may be relative to its folder."""
    rows = read_rows(path, lambda heading: _column(heading, contrasts), "subject")
    for row in rows.values():  # full-width letters and the like; a path has to stay as it is spelt
        typed = (column for column in KEYWORDS if column in row and not isinstance(row[column], Verbatim))
        row |= {column: normalize("NFKC", row[column]) for column in typed}
    # Where a row names its case the date decides nothing, so whatever a spreadsheet has made of it does no harm.
    dated = {line: row["date"] for line, row in rows.items() if "date" in row and "path" in row}
    deciding = {line for line, row in rows.items() if "case" not in row and not _is_skipped(row)}
    dates = read_dates(path, {line: cell for line, cell in dated.items() if line in deciding})
    with suppress(MRSynthError):
        dates = read_dates(path, dated)
    series_in = cache(_index_series)
    scans = []
    for line, row in rows.items():
        try:
            for scan in _scans_of_row(row, line, path.parent, contrasts):
                scans += _located(replace(scan, date=dates.get(line), site=path.absolute()), contrasts, series_in)
        except MRSynthError as error:
            raise MRSynthError(f"{path}, line {line}: {error}") from error
    if not scans:
        wanted = f"a 'path' column, or columns named {' and '.join(contrasts.wanted)}"
        raise MRSynthError(f"{path} lists no scans. It needs {wanted}.")
    return scans


def _column(heading: str, contrasts: Contrasts) -> str:
    words = normalize("NFKC", heading).strip().lower()
    if (contrast := re.sub(r"[ _-]?(path|file|folder|image)$", "", words)) in contrasts.names:
        return f"={contrast}"  # kept apart from the other columns' names
    if contrasts.of(contrast) == MASK and re.search(r"(mask|seg|segmentation|labels?)$", contrast):
        return f"={contrast.replace(' ', '_')}"
    name = re.sub(r"[\W_]", "", words)
    name = SYNONYMS.get(name, name)
    return name if name in (*COLUMNS, "visit") else ""


def _is_skipped(row: Row) -> bool:
    return STATUSES.get(row.get("status", "").lower(), False)


def _scans_of_row(row: Row, line: int, folder: Path, contrasts: Contrasts) -> Iterator[Scan]:
    places = [(column[1:], cell) for column, cell in row.items() if column.startswith("=")]
    case = row.get("case", f"line {line}" if places else "")
    names = {heading: heading for heading, _ in places if contrasts.of(heading) == MASK}  # the same for every subject
    if "path" in row:
        places.append((row.get("contrast", "").lower(), row["path"]))
    if not places:
        return
    _check(row)
    skip = row.get("reason", "the manifest says so") if _is_skipped(row) else ""
    for contrast, cell in places:
        path = path_in(folder, cell)
        if not skip and not os.path.exists(path):  # noqa: PTH110
            raise MRSynthError(f"{path} does not exist. Correct the path, or set the row's status to {SKIPPED}.")
        yield Scan(
            subject=row.get("subject", ""),
            name=names.get(contrast) or row.get("scan") or without_prefix(volume_stem(path), row.get("subject", "")),
            path=path,
            series=row.get("series", ""),
            visit=row.get("visit", ""),
            contrast=contrasts.of(contrast) or contrast,
            case=case.casefold(),
            split=SPLIT_NAMES.get(row.get("split", "").lower(), ""),
            skip=skip,
            confirmed=ANSWERS[row.get("confirmed", "").lower()],
        )


def _check(row: Row) -> None:
    if (version := re.match(r"\d{1,9}", row.get("format", ""))) and int(version[0]) > FORMAT_VERSION:
        raise MRSynthError(f"it has manifest format {version[0]}, which is newer. Update MRSynthesis.")
    if "subject" not in row and not _is_skipped(row):
        raise MRSynthError("the subject is empty. Name it on every row; for a subject called NA, write 'NA.")
    if MANGLED.fullmatch(subject := row.get("subject", "")) and not isinstance(subject, Verbatim):
        # Several patients may have become one.
        raise MRSynthError(f"a spreadsheet has turned the subject into {subject}. Type it again, as text.")
    for column, allowed in (("status", STATUSES), ("split", SPLIT_NAMES), ("confirmed", ANSWERS)):
        if column in row and row[column].lower() not in allowed:
            raise MRSynthError(f"the {column} '{row[column]}' is not one of {', '.join(filter(None, allowed))}.")


def _index_series(path: Path) -> SeriesIndex:
    from mrsynth.datasets.dicom import series_among

    folder = path.parent if path.name.upper() == "DICOMDIR" else path
    index = defaultdict(list)
    for _, series in series_among(files_below(folder) if folder.is_dir() else [path]):
        for label in {"", series.label, series.full_label, series.uid}:
            index[label].append(series)
    return index


def _series_meant(scan: Scan, series_in: Callable[[Path], SeriesIndex]) -> "list[Series]":
    """A row stands for the series that it names, or else for each series there."""
    listing = series_in(scan.path).get(scan.series, [])
    nearest = [series for series in listing if series.files and series.files[0].parent == scan.path]
    return nearest if scan.series and nearest else listing


def _located(scan: Scan, contrasts: Contrasts, series_in: Callable[[Path], SeriesIndex]) -> list[Scan]:
    if scan.skip or is_volume_file(scan.path):
        return [scan]
    from mrsynth.datasets import dicom

    listing = _series_meant(scan, series_in)
    if not listing:
        raise MRSynthError(f"{scan.path} is no volume file, and holds no DICOM series {scan.series}".rstrip() + ".")
    found = [dicom.scan_of_series(scan.subject, series, scan.path) for series in listing]
    if not scan.confirmed and combined(one.person for one in found) is None:
        raise MRSynthError(f"{scan.path} holds several patients. Give the series' UID in a 'series' column.")
    scans = []
    for one in found:
        if scan.contrast:
            one = (
                dicom.as_contrast(one, scan.contrast, contrasts) if found[1:] else replace(one, contrast=scan.contrast)
            )
        stated = {name: getattr(scan, name) for name in ("visit", "case", "split", "site", "confirmed")}
        scans.append(replace(one, date=scan.date or one.date, **stated))
    return scans
