"""One patient's scans, read for a model."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from mrsynth import __version__
from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import Person, require_one_person
from mrsynth.volumes import files
from mrsynth.volumes.formats import is_volume_file

if TYPE_CHECKING:
    from mrsynth.volumes.dicom.series import Series

PLACE_DIGITS, CONTENT_DIGITS = 8, 15  # a fingerprint's two parts fill the 23 characters that NIfTI has spare


@dataclass(frozen=True)
class GivenScan:
    """A scan as the user gave it, with the contrast that the model takes it for."""

    scan: Path | sitk.Image
    contrast: str
    series: str | None = None  # the number or UID of the series to take, where there are several


@dataclass(frozen=True)
class Sources:
    """The scans that go into the network together."""

    image: sitk.Image
    further: Mapping[str, sitk.Image]
    path: Path | None  # of the first scan; None if it was given as an image
    series: "Series | None"  # of the first scan, if it is DICOM

    def fingerprint(self, dicom: bool, *settings: object) -> str:
        """A hash of where the input lies, then one of everything but the model that decides its result.

        With `dicom`, the result also holds a part of the input's header, so that counts too.
        """
        content = hashlib.sha256(repr((__version__, settings)).encode())
        for image in (self.image, *self.further.values()):
            geometry = (image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection())
            content.update(repr((geometry, image.GetPixelID())).encode())
            content.update(sitk.GetArrayViewFromImage(image).data)
        if self.series and dicom:
            from mrsynth.volumes.dicom.export_header import inherited_values

            content.update(repr(inherited_values(self.series)).encode())
        digits = content.hexdigest()
        if self.path is None:
            return digits[: PLACE_DIGITS + CONTENT_DIGITS]
        # Another series of the same folder is another input, and must not replace this one's result.
        place = self.path / f"{self.series.full_label}-{self.series.number}" if self.series else self.path
        return place_digest(place) + digits[:CONTENT_DIGITS]


def read_sources(first: GivenScan, further: list[GivenScan], force: bool) -> Sources:
    """Read the scans. Unless forced, refuse those whose headers name two patients."""
    scans = [first, *further]
    listed = [_series_of(first), *map(_further_series_of, further)]
    if further and not force:
        require_one_person(
            {_name(one): own.person if own else Person() for one, own in zip(scans, listed, strict=True)}
        )
    image, *others = map(_read, scans, listed)
    for scan, other in zip(further, others, strict=True):
        if other.GetSize() == image.GetSize() and sitk.Hash(other) == sitk.Hash(image):
            raise MRSynthError(f"{_name(first)} and {_name(scan)} are the same scan. Give one of each contrast.")
    path = first.scan if isinstance(first.scan, Path) else None
    return Sources(image, {scan.contrast: other for scan, other in zip(further, others, strict=True)}, path, listed[0])


def place_digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(absolute(path))).hexdigest()[:PLACE_DIGITS]


def absolute(path: Path) -> Path:
    """Links are not followed: their names are the ones that the user knows."""
    return Path(os.path.normpath(path.absolute()))


def _series_of(given: GivenScan) -> "Series | None":
    if not isinstance(given.scan, Path) or is_volume_file(given.scan):
        return None
    from mrsynth.volumes.dicom.choice import choose_series  # pydicom is slow to import

    return choose_series(given.scan, given.series, given.contrast)


def _further_series_of(given: GivenScan) -> "Series | None":
    try:
        return _series_of(given)
    except MRSynthError as error:
        raise MRSynthError(str(error).replace("--series", f"--with-series {given.contrast}=NUMBER")) from error


def _read(given: GivenScan, series: "Series | None") -> sitk.Image:
    if series is None:
        return files.read_volume(given.scan) if isinstance(given.scan, Path) else given.scan
    from mrsynth.volumes.dicom.reading import read_series

    return read_series(series)


def _name(given: GivenScan) -> str:
    return f"{given.scan if isinstance(given.scan, Path) else 'The image'} ({given.contrast})"
