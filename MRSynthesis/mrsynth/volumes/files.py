"""Volumes from and to disk. pydicom and nibabel are imported only for the files that need them."""

import gzip
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError, WrongType, describe, is_out_of_memory
from mrsynth.core.identity import Person, two_patients
from mrsynth.core.notices import Notice
from mrsynth.outputs.atomic import atomic_path
from mrsynth.volumes import itk
from mrsynth.volumes.checks import check_header, checked_volume, is_sheared, mended
from mrsynth.volumes.formats import FORMATS, MGH, NIFTI, WRITABLE, header_of, is_volume_file, volume_suffix
from mrsynth.volumes.provenance import (
    Provenance,
    Tagged,
    keep_warnings,
    mark_synthetic,
    own_notes,
    provenance_of,
    warnings_of,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedScan:
    """A scan in memory, with what is known of where it came from.

    Attributes:
        image: The voxels.
        person: The patient that its DICOM header names; empty if it has none.
        notices: What is doubtful about it.
    """

    image: sitk.Image
    person: Person = field(default_factory=Person)
    notices: tuple[Notice, ...] = ()


Source: TypeAlias = str | os.PathLike[str] | sitk.Image | LoadedScan
"""A scan as the verbs take it: a volume file, a DICOM file, folder or zip, or an image in memory."""


class Notes(dict[str, str]):
    """A header's free text, which answers as a SimpleITK image's metadata does."""

    def HasMetaDataKey(self, key: str) -> bool:
        return key in self

    def GetMetaData(self, key: str) -> str:
        return self[key]


def read_volume(path: str | os.PathLike[str], series: str | None = None, contrast: str | None = None) -> sitk.Image:
    """Read a scan as a 3D scalar image, in LPS mm. Of its metadata, only our mark and warnings are kept.

    What was chosen or left out on the way is logged, under "mrsynth.volumes".

    Args:
        path: A volume file, a DICOM file, or a folder or zip of DICOM files.
        series: Which of several DICOM series to read, by its number or UID.
        contrast: Such as "ct" or "t1". Among one study's series, those of its modality are preferred.
    """
    return as_volume(path, series, contrast)


def as_volume(
    source: Source, series: str | None = None, contrast: str | None = None, *, name: str = "image"
) -> sitk.Image:
    """Read a path as `read_volume` does, or check an image as a file's would be. `name` is the argument's."""
    scan = read_scan(source, series, contrast, name=name)
    for notice in scan.notices if isinstance(source, str | os.PathLike) else ():
        log.warning("%s: %s", source, notice)
    return scan.image


def read_scan(
    source: Source, series: str | None = None, contrast: str | None = None, *, name: str = "image"
) -> LoadedScan:
    """As `as_volume`, for a caller that passes the scan through `check_scans`."""
    return _read(source, series, contrast, name, checked_volume)


def check_scans(scans: Mapping[str, LoadedScan]) -> list[Notice]:
    """The notices of scans that should be one patient's. Each is given by a label, such as "the T1 scan"."""
    notices = two_patients({label: scan.person for label, scan in scans.items()})
    for label, scan in scans.items():
        notices += [notice.prefixed(f"Of {label}: " if len(scans) > 1 else "") for notice in scan.notices]
    return notices


def as_mask(source: Source, *, name: str = "mask") -> sitk.Image:
    """What `as_volume` returns, but it may be empty or full, as a healthy subject's lesion mask is."""
    return _read(source, None, None, name, mended).image


def read_notes(path: Path) -> Notes:
    """The free text in a volume file's header, where our marks are; empty if the header cannot be read."""
    try:
        with _refusing_damage(path):
            return Notes(_reader_of(path).read_notes(path))
    except MRSynthError:
        return Notes()


def read_provenance(path: Path) -> Provenance | None:
    """The synthetic mark of a volume or DICOM file, from its header alone; None if it has none or is unreadable."""
    if is_volume_file(path):
        return provenance_of(read_notes(path))
    from mrsynth.volumes.dicom.series import list_series

    try:
        return next((series.provenance for series in list_series(path)), None)
    except (MRSynthError, OSError):
        return None


def write_volume(image: sitk.Image, path: str | os.PathLike[str]) -> None:
    """Write `image` atomically, with our own marks and no other metadata. A file at `path` is replaced."""
    path = Path(path)
    check_format(path, image)
    notes = own_notes(image)
    if set(image.GetMetaDataKeys()) - set(notes):
        image = sitk.Cast(image, image.GetPixelID())  # a filter's result has no metadata
        for key, note in notes.items():
            image.SetMetaData(key, note)
    with atomic_path(path) as draft:
        itk.write_image(image, draft)


def check_format(path: Path, image: sitk.Image | None = None) -> None:
    """Refuse a file name that cannot be written, or whose format cannot hold the image's geometry."""
    if volume_suffix(path) not in WRITABLE:
        raise MRSynthError(f"Cannot write {path}: the name must end in one of {', '.join(WRITABLE)}.")
    if image is not None and not can_hold(volume_suffix(path), image):
        raise MRSynthError(f"Cannot write {path}: NIfTI cannot hold this volume's sheared grid. Use .nrrd or .mha.")


def can_hold(suffix: str, image: sitk.Image) -> bool:
    """Whether a file with this ending can hold the image's geometry."""
    return FORMATS[suffix] != NIFTI or not is_sheared(image.GetDirection())


def _read(
    source: Source,
    series: str | None,
    contrast: str | None,
    name: str,
    check: Callable[[sitk.Image, Path | str], sitk.Image],
) -> LoadedScan:
    if isinstance(source, LoadedScan):
        scan = _read(source.image, series, contrast, name, check)
        return replace(source, image=scan.image, notices=tuple(dict.fromkeys(source.notices + scan.notices)))
    if isinstance(source, sitk.Image):
        check_header(source.GetSize(), _values_per_voxel(source), f"`{name}`")
        if "label" in source.GetPixelIDTypeAsString():  # has no array of voxels; asking for one aborts the process
            source = sitk.LabelMapToLabel(source)
        return _with_notes(check(itk.as_3d(source), f"`{name}`"), source)
    if not isinstance(source, str | os.PathLike):
        raise WrongType(name, source, "a path or a SimpleITK image")
    path = header_of(Path(source))
    if is_volume_file(path):
        with _refusing_damage(path):
            stored = _reader_of(path).read_image(path)
            return _with_notes(check(stored, path), read_notes(path), stored)
    from mrsynth.volumes.dicom.choice import choose_series
    from mrsynth.volumes.dicom.reading import read_series

    chosen = choose_series(path, series, contrast)
    image = read_series(chosen)
    return LoadedScan(image, chosen.person, warnings_of(image))


def _reader_of(path: Path) -> ModuleType:
    """The module that has `read_image` and `read_notes` for this file."""
    if not path.stat().st_size:
        raise MRSynthError(f"{path} is empty. Copy or export it again.")
    if FORMATS[volume_suffix(path)] not in (NIFTI, MGH):
        return itk
    from mrsynth.volumes import nifti

    return nifti


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, EOFError, ValueError, OverflowError, zlib.error, gzip.BadGzipFile) as error:
        if is_out_of_memory(error):
            raise MRSynthError(f"{path} does not fit in memory. Crop it to the head.") from error
        cause = "is cut short, damaged, or not the format that its name says"
        raise MRSynthError(f"{path} {cause}. Copy or export it again.") from error
    except OSError as error:
        raise MRSynthError(describe(error)) from error


def _values_per_voxel(image: sitk.Image) -> int:
    return 2 if "complex" in image.GetPixelIDTypeAsString() else image.GetNumberOfComponentsPerPixel()


def _with_notes(image: sitk.Image, *origins: Tagged) -> LoadedScan:
    """Give a repaired or freshly read image the mark and warnings of its origins, which are left as they are."""
    for origin in (origin for origin in origins if origin is not image):
        if (provenance := provenance_of(origin)) and not provenance_of(image):
            mark_synthetic(image, provenance)
        keep_warnings(image, warnings_of(origin))
    return LoadedScan(image, notices=warnings_of(image))
