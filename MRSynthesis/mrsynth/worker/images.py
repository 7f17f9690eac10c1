"""Between the volumes of messages and SimpleITK images."""

from pathlib import Path
from uuid import uuid4

import numpy as np
import SimpleITK as sitk

from mrsynth.volumes.files import read_provenance
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from mrsynth.worker.messages import Volume


def load(volume: Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(np.memmap(volume.path, volume.dtype, "r", shape=tuple(volume.shape)))
    Path(volume.path).unlink()
    if volume.lookup:
        image = _unwarp(image, volume)
    matrix = np.array(volume.ijk_to_lps)
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((matrix[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(matrix[:3, 3].tolist())
    if volume.mark:
        mark_synthetic(image, Provenance.from_json(volume.mark))
    elif volume.loaded_from and (mark := read_provenance(Path(volume.loaded_from))):
        mark_synthetic(image, mark)
    return image


def store(image: sitk.Image, folder: Path) -> Volume:
    voxels, path, mark = sitk.GetArrayViewFromImage(image), folder / f"{uuid4()}.raw", provenance_of(image)
    with path.open("wb") as file:
        file.write(voxels.data)
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = image.GetOrigin()
    return Volume(str(path), voxels.dtype.str, voxels.shape, matrix.tolist(), mark.to_json() if mark else "")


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
