"""Volumes from and to disk. pydicom and nibabel are imported only for the files that need them."""

import gzip
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError, WrongType, describe, is_out_of_memory
from mrsynth.core.identity import Person, two_patients
from mrsynth.core.notices import Notice
from mrsynth.outputs.atomic import atomic_path
from mrsynth.volumes import itk
from mrsynth.volumes.checks import check_header, checked_volume, is_sheared, mended
from mrsynth.volumes.formats import FORMATS, MGH, NIFTI, WRITABLE, header_of, is_volume_file, volume_suffix
from mrsynth.volumes.notes import read_notes
from mrsynth.volumes.provenance import Provenance, Tagged, keep_warnings, mark_synthetic, provenance_of, warnings_of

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


def read_volume(
    path: Source, series: str | None = None, contrast: str | None = None, *, name: str = "image"
) -> sitk.Image:
    """Read a scan as a 3D scalar image, in LPS mm. Of a file's metadata, only our mark and warnings are kept.

    What was chosen or left out on the way is logged, under "mrsynth.volumes".

    Args:
        path: A volume file, a DICOM file, or a folder or zip of DICOM files. An image is checked as a file's would be.
        series: Which of several DICOM series to read, by its number or UID.
        contrast: Such as "ct" or "t1". Among one study's series, those of its modality are preferred.
        name: What a refusal calls an image.
    """
    scan = read_scan(path, series, contrast, name=name)
    for notice in scan.notices if isinstance(path, str | os.PathLike) else ():
        log.warning("%s: %s", path, notice)
    return scan.image


def read_scan(
    source: Source,
    series: str | None = None,
    contrast: str | None = None,
    *,
    name: str = "image",
    check: Callable[[sitk.Image, Path | str], sitk.Image] = checked_volume,
) -> LoadedScan:
    """As `read_volume`, for a caller that passes the scan through `check_scans`."""
    if isinstance(source, LoadedScan):
        scan = read_scan(source.image, name=name, check=check)
        return replace(source, image=scan.image, notices=tuple(dict.fromkeys(source.notices + scan.notices)))
    if isinstance(source, sitk.Image):
        values = 2 if "complex" in source.GetPixelIDTypeAsString() else source.GetNumberOfComponentsPerPixel()
        check_header(source.GetSize(), values, f"`{name}`")
        if "label" in source.GetPixelIDTypeAsString():  # has no array of voxels; asking for one aborts the process
            source = sitk.LabelMapToLabel(source)
        return _with_notes(check(itk.as_3d(source), f"`{name}`"), source)
    if not isinstance(source, str | os.PathLike):
        raise WrongType(name, source, "a path or a SimpleITK image")
    path = header_of(Path(source))
    if is_volume_file(path):
        with _refusing_damage(path):
            stored = _read_file(path)
            return _with_notes(check(stored, path), read_notes(path), stored)
    from mrsynth.volumes.dicom.choice import choose_series
    from mrsynth.volumes.dicom.reading import read_series

    chosen = choose_series(path, series, contrast)
    image = read_series(chosen)
    return LoadedScan(image, chosen.person, warnings_of(image))


def check_scans(scans: Mapping[str, LoadedScan]) -> list[Notice]:
    """The notices of scans that should be one patient's. Each is given by a label, such as "the T1 scan"."""
    notices = two_patients({label: scan.person for label, scan in scans.items()})
    for label, scan in scans.items():
        notices += [notice.prefixed(f"Of {label}: " if len(scans) > 1 else "") for notice in scan.notices]
    return notices


def as_mask(source: Source, *, name: str = "mask") -> sitk.Image:
    """What `read_volume` returns, but it may be empty or full, as a healthy subject's lesion mask is."""
    return read_scan(source, name=name, check=mended).image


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


def _read_file(path: Path) -> sitk.Image:
    if not path.stat().st_size:
        raise MRSynthError(f"{path} is empty. Copy or export it again.")
    if FORMATS[volume_suffix(path)] not in (NIFTI, MGH):
        return itk.read_image(path)
    from mrsynth.volumes import nifti

    return nifti.read_image(path)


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


def _with_notes(image: sitk.Image, *origins: Tagged) -> LoadedScan:
    """Give a repaired or freshly read image the mark and warnings of its origins, which are left as they are."""
    for origin in (origin for origin in origins if origin is not image):
        if (provenance := provenance_of(origin)) and not provenance_of(image):
            mark_synthetic(image, provenance)
        keep_warnings(image, warnings_of(origin))
    return LoadedScan(image, notices=warnings_of(image))
