"""Volumes from and to disk. pydicom and nibabel are imported only for the files that need them."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError, WrongType, describe, is_out_of_memory
from mrsynth.core.identity import Person
from mrsynth.outputs.atomic import atomic_path
from mrsynth.volumes import itk
from mrsynth.volumes.checks import check_header, checked_volume, is_sheared, mended
from mrsynth.volumes.formats import FORMATS, MGH, NIFTI, WRITABLE, header_of, is_volume_file, volume_suffix
from mrsynth.volumes.provenance import Provenance, mark_synthetic, own_keys, provenance_of

Source: TypeAlias = str | os.PathLike[str] | sitk.Image
"""A scan as the verbs take it: a volume file, a DICOM file, folder or zip, or a SimpleITK image."""


class Notes(dict[str, str]):
    """A header's free text, which answers as a SimpleITK image's metadata does."""

    def HasMetaDataKey(self, key: str) -> bool:
        return key in self

    def GetMetaData(self, key: str) -> str:
        return self[key]


def read_volume(path: str | os.PathLike[str], series: str | None = None, contrast: str | None = None) -> sitk.Image:
    """Read a scan as a 3D scalar image, in LPS mm. Of its metadata, only the synthetic mark is kept.

    What was chosen or left out on the way is logged, under "mrsynth.volumes".

    Args:
        path: A volume file, a DICOM file, or a folder or zip of DICOM files.
        series: Which of several DICOM series to read, by its number or UID.
        contrast: Such as "ct" or "t1". Among one study's series, those of its modality are preferred.
    """
    return read_with_person(path, series, contrast)[0]


def as_volume(
    source: Source, series: str | None = None, contrast: str | None = None, *, name: str = "image"
) -> sitk.Image:
    """Read a path as `read_volume` does, or check an image as a file's would be. `name` is the argument's."""
    return read_with_person(source, series, contrast, name=name)[0]


def read_with_person(
    source: Source, series: str | None = None, contrast: str | None = None, *, name: str = "image"
) -> tuple[sitk.Image, Person]:
    """What `as_volume` returns, and the patient that its DICOM header names: an empty `Person` if it has none."""
    return _read(source, series, contrast, name, checked_volume)


def as_mask(source: Source, *, name: str = "mask") -> sitk.Image:
    """What `as_volume` returns, but it may be empty or full, as a healthy subject's lesion mask is."""
    return _read(source, None, None, name, mended)[0]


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
    notes = {key: image.GetMetaData(key) for key in own_keys(image) if image.HasMetaDataKey(key)}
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
) -> tuple[sitk.Image, Person]:
    if isinstance(source, sitk.Image):
        check_header(source.GetSize(), _values_per_voxel(source), f"`{name}`")
        return _marked(check(itk.as_3d(source), f"`{name}`"), provenance_of(source)), Person()
    if not isinstance(source, str | os.PathLike):
        raise WrongType(name, source, "a path or a SimpleITK image")
    path = header_of(Path(source))
    if is_volume_file(path):
        with _refusing_damage(path):
            image = check(_reader_of(path).read_image(path), path)
        return _marked(image, provenance_of(read_notes(path))), Person()
    from mrsynth.volumes.dicom.choice import choose_series
    from mrsynth.volumes.dicom.reading import read_series

    chosen = choose_series(path, series, contrast)
    return read_series(chosen), chosen.person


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


def _marked(image: sitk.Image, provenance: Provenance | None) -> sitk.Image:
    """Give a repaired or freshly read image the mark of its source. The source itself is left as it is."""
    if provenance and not provenance_of(image):
        mark_synthetic(image, provenance)
    return image
