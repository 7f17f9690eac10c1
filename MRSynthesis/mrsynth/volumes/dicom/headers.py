"""What each DICOM file says about its frames, read without the pixels."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID

from mrsynth.core.identity import KEYWORDS
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.sources import Bounded, DicomFile, DicomSource, files_under, folder_of

IMAGE_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{number}" for number in ("2", "2.1", "2.2", "4", "4.1", "4.4"))
BARE_STARTS = (b"\x02\x00", b"\x08\x00")  # the first group of a file without the preamble
NO_POSITIONS = "no slice positions"
# Anonymisers drop the series UID, or give the same one to several series, studies and people.
SERIES_KEYWORDS = (*KEYWORDS, "StudyInstanceUID", "Modality", "SeriesNumber")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frame:
    """One 2D image. Positions are LPS mm."""

    path: DicomFile
    index: int  # within a multi-frame file
    sop_class: str
    sop_uid: str
    number: int | None  # the instance number; None in a multi-frame file
    shape: tuple[int, int]  # rows, columns
    position: tuple[float, ...]  # of the first pixel's centre
    orientation: tuple[float, ...]  # along a row, then down a column
    spacing: tuple[float, ...]  # between rows, between columns
    thickness: float
    rescale: tuple[float, float]  # slope, intercept
    image_type: tuple[str, ...]
    repeats: tuple[str, ...]  # what may tell apart images of one place: echo, image type, time point, acquisition

    @property
    def axes(self) -> np.ndarray:
        """Unit vectors at right angles, as rows: along a row, down a column, and the slice's normal."""
        along, down = np.reshape(self.orientation, (2, 3))
        normal = np.cross(along, down)
        axes = np.array([along, np.cross(normal, along), normal])
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)


@dataclass
class Contents:
    """The files of one DICOM series."""

    header: Dataset  # of the first file
    frames: list[Frame] = field(default_factory=list)
    unusable: dict[DicomFile, str] = field(default_factory=dict)  # why each gave no frames
    damaged: dict[str, DicomFile] = field(default_factory=dict)  # by SOP instance UID


class FrameHeader:
    """One frame's attributes: from its own functional group, the shared one, or else as a classic header has them."""

    def __init__(self, header: Dataset, index: int) -> None:
        own = header.get("PerFrameFunctionalGroupsSequence") or []
        self.groups = [*own[index : index + 1], *(header.get("SharedFunctionalGroupsSequence") or [])]
        self._header = header

    def values(self, sequence: str, keyword: str) -> list[Any]:
        """`sequence` is the functional group that holds `keyword`; empty if only classic headers have it."""
        items = [place[sequence][0] for place in (*self.groups, self._header) if sequence and place.get(sequence)]
        return next((found for place in (*items, self._header) if (found := _values(place.get(keyword)))), [])

    def text(self, sequence: str, keyword: str) -> str:
        return _printable(" ".join(map(str, self.values(sequence, keyword))))

    def numbers(self, sequence: str, keyword: str, *default: float) -> tuple[float, ...]:
        return tuple(map(float, self.values(sequence, keyword))) or default

    def number(self, sequence: str, keyword: str) -> float:
        """The first value; 0 if there is none, or it is no number."""
        with suppress(ValueError, TypeError):
            return self.numbers(sequence, keyword, 0.0)[0]
        return 0.0

    @property
    def image_type(self) -> tuple[str, ...]:
        own = self.values("MRImageFrameTypeSequence", "FrameType") or self.values(
            "CTImageFrameTypeSequence", "FrameType"
        )
        return tuple(map(str, own or self.values("", "ImageType")))

    @property
    def echo_ms(self) -> float:
        return self.number("MREchoSequence", "EffectiveEchoTime") or self.number("", "EchoTime")

    @property
    def anatomy(self) -> str:
        """The body region that an enhanced file states as a code."""
        regions = [
            item.get("AnatomicRegionSequence")
            for group in self.groups
            for item in group.get("FrameAnatomySequence", [])
        ]
        return next((text(region[0], "CodeMeaning") for region in regions if region), "")


@quiet_pydicom()
def read_header(path: DicomFile) -> Dataset | None:
    """All but the pixels; None if the file is not DICOM. Take values from it by `text`, or under `quiet_pydicom`."""
    with path.open("rb") as file:
        start = file.read(132)
        if start[128:] != b"DICM" and start[:2] not in BARE_STARTS:
            return None
        file.seek(0)
        return pydicom.dcmread(Bounded(file), stop_before_pixels=True, force=True)


@quiet_pydicom()
def sort_files(source: DicomSource) -> list[Contents]:
    """Sort files by series."""
    found: dict[str, Contents] = {}
    broken, foreign = [], []
    for path in files_under(source):
        try:
            header = read_header(path)
            if header is not None and ("Rows" in header or _sop_class(header) in IMAGE_CLASSES):
                _add(found, path, header)
            elif header is None or not (len(header) and _sop_class(header)):  # else a report, a DICOMDIR, ...
                foreign.append(path)
        except Exception:  # pydicom raises nearly anything on a damaged file
            broken.append(path)
    _blame(list(found.values()), broken, foreign)
    return list(found.values())


@quiet_pydicom()
def text(header: Dataset, keyword: str) -> str:
    """A value as one line that is safe to print."""
    return _printable("\\".join(map(str, _values(header.get(keyword)))))


def _printable(value: str) -> str:
    return "".join(character if character.isprintable() else " " for character in value).strip()


def _blame(found: list[Contents], broken: list[DicomFile], foreign: list[DicomFile]) -> None:
    """Count an unreadable file as a slice of the one series whose files are named like it, digits aside.

    A lost first or last slice leaves no gap by which to notice it.
    """
    if not (broken or foreign):
        return
    owners = defaultdict(list)
    for contents in found:
        for pattern in {_name_pattern(frame.path) for frame in contents.frames}:
            owners[pattern].append(contents)
    for index, path in enumerate(broken + foreign):
        series = owners[_name_pattern(path)]
        if len(series) == 1:
            series[0].damaged[str(path)] = path
        elif found and (series or index < len(broken)):
            log.warning("%s cannot be read as DICOM, and is left out.", path)


def _name_pattern(path: DicomFile) -> tuple[Path, str]:
    return folder_of(path), re.sub(r"\d+", "0", path.name)


def _sop_class(header: Dataset) -> str:
    return UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID", ""))


def _add(found: dict[str, Contents], path: DicomFile, header: Dataset) -> None:
    uid = text(header, "SeriesInstanceUID")
    if "BitsAllocated" not in header and "InstanceNumber" not in header:  # cut before it has named its series
        raise EOFError
    key = repr([uid or folder_of(path), *(text(header, keyword) for keyword in SERIES_KEYWORDS)])
    contents = found.setdefault(key, Contents(header))
    try:
        if reason := _why_unusable(header):
            contents.unusable[path] = reason
        else:
            contents.frames += _frames(path, header)
    except LookupError:
        contents.unusable[path] = NO_POSITIONS
    except (ValueError, TypeError, AttributeError):
        contents.damaged[text(header, "SOPInstanceUID")] = path


def _why_unusable(header: Dataset) -> str:
    if header.SamplesPerPixel != 1 or not header.PhotometricInterpretation.startswith("MONOCHROME"):
        return "colour images"
    return "mosaic images" if "MOSAIC" in _values(header.get("ImageType")) else ""


def _frames(path: DicomFile, header: Dataset) -> list[Frame]:
    count = int(header.get("NumberOfFrames") or 1)
    if count > max(len(header.get("PerFrameFunctionalGroupsSequence") or []), 1):
        raise LookupError
    return [_frame(path, index, header) for index in range(count)]


def _frame(path: DicomFile, index: int, header: Dataset) -> Frame:
    own = FrameHeader(header, index)
    position = own.numbers("PlanePositionSequence", "ImagePositionPatient")
    orientation = own.numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = own.numbers("PixelMeasuresSequence", "PixelSpacing")
    if not (position and orientation and spacing):
        raise LookupError
    (slope,) = own.numbers("PixelValueTransformationSequence", "RescaleSlope", 1.0)
    (intercept,) = own.numbers("PixelValueTransformationSequence", "RescaleIntercept", 0.0)
    axes = np.reshape(orientation, (2, 3))
    is_whole = (len(position), len(spacing)) == (3, 2) and np.isfinite(position + spacing).all() and min(spacing) > 0
    if not (is_whole and np.abs(axes @ axes.T - np.eye(2)).max() < 0.02):
        raise ValueError
    image_type, echo = own.image_type, own.echo_ms
    repeats = (
        f"TE {echo:g} ms" if echo else "",
        image_type,
        own.values("FrameContentSequence", "TemporalPositionIndex") or text(header, "TemporalPositionIdentifier"),
        text(header, "AcquisitionNumber"),
    )
    number = header.get("InstanceNumber")
    return Frame(
        path=path,
        index=index,
        sop_class=_sop_class(header),
        sop_uid=text(header, "SOPInstanceUID"),
        number=int(number) if isinstance(number, int) and not own.groups else None,
        shape=(int(header.Rows), int(header.Columns)),
        position=position,
        orientation=orientation,
        spacing=spacing,
        thickness=own.numbers("PixelMeasuresSequence", "SliceThickness", 0.0)[0],
        rescale=(slope or 1.0, intercept),
        image_type=image_type,
        repeats=tuple(map(str, repeats)),
    )


def _values(value: Any) -> list[Any]:
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, MultiValue | list) else [value]
