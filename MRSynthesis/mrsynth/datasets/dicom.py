"""DICOM series as scans."""

import datetime
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom.dataset import Dataset

from mrsynth.core.identity import KEYWORDS, Person
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.scans import Scan
from mrsynth.volumes.dicom.headers import FrameHeader, read_header, text
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.series import Series, list_series
from mrsynth.volumes.dicom.sources import DicomFile, folder_of
from mrsynth.volumes.dicom.traits import Traits, traits_of
from mrsynth.volumes.formats import is_archive

FEWEST_SLICES = 5


@quiet_pydicom()
def scan_of_files(subject: str, files: Sequence[DicomFile]) -> Scan:
    """Describe a series from one header. It is for files that a database has already sorted."""
    header = read_header(files[len(files) // 2]) or Dataset()
    slices = max(len(files), int(FrameHeader(header, 0).number("", "NumberOfFrames")))
    return _scan(subject, files, header, traits_of(header), slices)


def _scan(subject: str, files: Sequence[DicomFile], header: Dataset, traits: Traits, slices: int) -> Scan:
    return Scan(
        subject=subject,
        name=traits.name,
        path=_common(file.parent for file in files),
        series=text(header, "SeriesInstanceUID"),
        files=tuple(files),
        modality=text(header, "Modality"),
        date=_date(text(header, "StudyDate") or text(header, "SeriesDate")),
        visit=text(header, "StudyInstanceUID"),
        rank=(*traits.rank, slices),
        skip=_why_not(header, slices),
        person=Person.of({keyword: text(header, keyword) for keyword in KEYWORDS}),
    )


def series_among(files: Iterable[Path]) -> list[tuple[Path, Series]]:
    """The series among `files`, each with its folder, which runs through the zip if it is in one.

    Anonymisers reuse UIDs, so a series spans folders only if its slices' numbers continue from one to the next.
    """
    folders = defaultdict(list)
    for path in files:
        if path.name.upper() != "DICOMDIR" and os.path.exists(path):  # noqa: PTH110
            folders[path if is_archive(path) else path.parent].append(path)
    pieces: dict[Hashable, list[tuple[Path, Series]]] = defaultdict(list)
    for folder, held in folders.items():
        for series in list_series(held):
            pieces[series.uid or folder, series.patient, series.study_uid].append((folder, series))
    listing = []
    for some in pieces.values():
        numbers = [frame.number for _, series in some for frame in series.frames]
        if len({folder for folder, _ in some}) > 1 and None not in numbers and len(set(numbers)) == len(numbers) > 0:
            spread = [file for _, series in some for file in (*series.files, *series.damaged)]
            some = [(some[0][0], series) for series in list_series(spread)]
        listing += [
            (_common(map(folder_of, series.files)) if series.files else place, series) for place, series in some
        ]
    return sorted(listing, key=lambda item: (item[1].patient_id, item[1].date, item[1].number.zfill(12), item[1].part))


def scan_of_series(subject: str, series: Series, folder: Path) -> Scan:
    """`folder` stands for the series' place if it has no usable file."""
    if series.unusable:
        return Scan(subject, series.description, folder, series.full_label, skip=series.unusable)
    scan = _scan(subject, series.files, series.header, series.traits, series.slices)
    return replace(scan, series=series.full_label, skip="a slice is damaged" if series.damaged else scan.skip)


def as_contrast(scan: Scan, contrast: str, contrasts: Contrasts) -> Scan:
    """A series in a folder that is named after a contrast has that contrast, unless its header names another."""
    stated = contrasts.of(scan.name, scan.modality)
    return replace(scan, contrast=stated if stated and contrast in contrasts.patterned else contrast)


def _common(folders: Iterable[Path]) -> Path:
    return Path(os.path.commonpath(list(set(folders))))


def _why_not(header: Dataset, slices: int) -> str:
    image_type = text(header, "ImageType").split("\\")
    if text(header, "Modality") not in ("CT", "MR"):
        return "neither CT nor MR"
    if "SYNTHETIC" in image_type or text(header, "SyntheticData") == "YES":
        return "synthetic"
    if "LOCALIZER" in image_type and slices < 2 * FEWEST_SLICES:
        return "a localizer"
    return f"fewer than {FEWEST_SLICES} slices" if slices < FEWEST_SLICES else ""


def _date(value: str) -> datetime.date | None:
    with suppress(ValueError):
        return datetime.date.fromisoformat(value)
    return None
