"""Between the volumes of messages and SimpleITK images."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import modality_of
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.notes import read_notes
from mrsynth.volumes.provenance import Provenance, keep_warnings, mark_synthetic, provenance_of, warnings_of
from mrsynth.volumes.regrid import stack_slices
from mrsynth.worker.messages import Volume

if TYPE_CHECKING:
    from mrsynth.volumes.dicom.series import Series


def load(volume: Volume) -> sitk.Image:
    origin = Path(volume.loaded_from)
    series = None if volume.mark else series_of(origin)
    image = _voxels(volume, series)
    Path(volume.path).unlink()
    if volume.lookup:
        image = _unwarp(image, volume)
    matrix = np.array(volume.ijk_to_lps)
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((matrix[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(matrix[:3, 3].tolist())
    if volume.slice_origins:
        image = _restacked(image, np.array(volume.slice_origins), np.array(volume.pixel_steps))
    if volume.mark:
        mark_synthetic(image, Provenance.from_json(volume.mark))
    elif series:
        from mrsynth.volumes.dicom.reading import note_header

        note_header(image, series)
    elif is_volume_file(origin):
        notes = read_notes(origin)
        keep_warnings(image, warnings_of(notes))
        if mark := provenance_of(notes):
            mark_synthetic(image, mark)
    return image


def series_of(path: Path) -> "Series | None":
    """The series of a file that a volume was loaded from; None if it is no DICOM file, or is no longer there."""
    if is_volume_file(path) or not path.is_file():
        return None
    from mrsynth.volumes.dicom.series import list_series  # pydicom is slow to import

    with suppress(MRSynthError, OSError):
        return next(iter(list_series([path])), None)
    return None


def store(image: sitk.Image, folder: Path) -> Volume:
    voxels, path, mark = sitk.GetArrayViewFromImage(image), folder / f"{uuid4()}.raw", provenance_of(image)
    with path.open("wb") as file:
        file.write(voxels.data)
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = image.GetOrigin()
    return Volume(str(path), voxels.dtype.str, voxels.shape, matrix.tolist(), mark.to_json() if mark else "")


def _voxels(volume: Volume, series: "Series | None") -> sitk.Image:
    """The file is closed on return, so that Windows can remove it."""
    voxels: np.ndarray = np.memmap(volume.path, volume.dtype, "r", shape=tuple(volume.shape))
    if series and series.frames and not volume.is_mask:
        from mrsynth.volumes.dicom.reading import without_padding

        voxels = without_padding(voxels, series)
    return sitk.GetImageFromArray(voxels)


def _restacked(stored: sitk.Image, origins: np.ndarray, steps: np.ndarray) -> sitk.Image:
    """Put parallel slices on a regular grid, as reading their DICOM files would."""
    voxels, spacing = sitk.GetArrayViewFromImage(stored), np.linalg.norm(steps, axis=1)
    axes = np.array([*steps / spacing[:, None], np.cross(*steps) / spacing.prod()])
    order = np.argsort(origins @ axes[2])

    def read_slice(index: int) -> np.ndarray:
        plane = voxels[order[index]]
        is_short = plane.dtype.kind in "iu" and plane.min() >= -(2**15) and plane.max() < 2**15
        return plane.astype(np.int16 if is_short else np.float32)

    air = modality_of(stored).air
    return stack_slices(read_slice, origins[order], axes, tuple(spacing[::-1]), voxels.shape[1:], air)


def _unwarp(stored: sitk.Image, volume: Volume) -> sitk.Image:
    """Both grids have unit spacing here, so that points are indices."""
    lookup, stride = np.load(volume.lookup), volume.lookup_stride
    lattice = np.moveaxis(np.indices(lookup.shape[:3])[::-1], 0, -1) * (stride, stride, 1)
    field = sitk.GetImageFromArray(lookup - lattice, isVector=True)
    field.SetSpacing((stride, stride, 1))
    return sitk.Resample(
        stored,
        (*stored.GetSize()[:2], len(lookup)),
        sitk.DisplacementFieldTransform(field),
        sitk.sitkNearestNeighbor if volume.is_mask else sitk.sitkLinear,
        defaultPixelValue=0 if volume.is_mask else float(sitk.GetArrayViewFromImage(stored).min()),
        outputPixelType=stored.GetPixelID() if volume.is_mask else sitk.sitkFloat32,
    )
