"""One patient's scans, read for a model."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import SimpleITK as sitk

from mrsynth import __version__
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, enforce
from mrsynth.volumes import files
from mrsynth.volumes.files import LoadedScan, check_scans
from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.provenance import warnings_of

if TYPE_CHECKING:
    from mrsynth.volumes.dicom.series import Series

Alignment = Literal["rigid", "affine", "none"]
"""How further scans are laid over the first."""

FINGERPRINT_DIGITS = 23  # what NIfTI's `aux_file` holds


@dataclass(frozen=True)
class GivenScan:
    """A scan as the user gave it, with the contrast that the model takes it for."""

    scan: Path | LoadedScan
    contrast: Contrast
    series: str | None = None  # the number or UID of the series to take, where there are several


@dataclass(frozen=True)
class Sources:
    """The scans that go into the network together."""

    image: sitk.Image
    further: Mapping[str, sitk.Image]
    warnings: tuple[Notice, ...]
    series: "Series | None"  # of the first scan, if it is DICOM

    def fingerprint(self, dicom: bool, *settings: object) -> str:
        """A hash of everything but the model that decides the result.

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
        return content.hexdigest()[:FINGERPRINT_DIGITS]


def read_sources(first: GivenScan, further: list[GivenScan], allow: Collection[str]) -> Sources:
    """Read the scans, and refuse those whose headers name two patients."""
    given = [first, *further]
    listed = [_series_of(first), *map(_further_series_of, further)]
    scans = list(map(_read, given, listed))
    warnings = enforce(check_scans(dict(zip(map(_name, given), scans, strict=True))), allow)
    image, *others = (scan.image for scan in scans)
    for scan, other in zip(further, others, strict=True):
        if other.GetSize() == image.GetSize() and sitk.Hash(other) == sitk.Hash(image):
            raise MRSynthError(f"Give one scan of each contrast: {_name(first)} and {_name(scan)} are the same scan.")
    return Sources(
        image, {scan.contrast: other for scan, other in zip(further, others, strict=True)}, warnings, listed[0]
    )


def _series_of(given: GivenScan) -> "Series | None":
    if not isinstance(given.scan, Path) or is_volume_file(given.scan):
        return None
    from mrsynth.volumes.dicom.choice import choose_series  # pydicom is slow to import

    return choose_series(given.scan, given.series, given.contrast)


def _further_series_of(given: GivenScan) -> "Series | None":
    try:
        return _series_of(given)
    except MRSynthError as error:
        hint = error.hint and replace(error.hint, option="further_series", value={str(given.contrast): "NUMBER"})
        raise MRSynthError(str(error), hint=hint) from error


def _read(given: GivenScan, series: "Series | None") -> LoadedScan:
    if series is None:
        return files.read_scan(given.scan) if isinstance(given.scan, Path) else given.scan
    from mrsynth.volumes.dicom.reading import read_series

    image = read_series(series)
    return LoadedScan(image, series.person, warnings_of(image))


def _name(given: GivenScan) -> str:
    return f"the {given.contrast.label} scan"
