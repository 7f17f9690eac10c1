"""What any volume must satisfy, whatever file it came from."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.errors import MRSynthError

MAX_VOXELS = 2**32
SHEAR_TOLERANCE = 1e-4  # cosine between two axes; 0.03 mm over 300 mm

log = logging.getLogger(__name__)


def check_size(size: Sequence[int], name: Path | str) -> None:
    """Refuse from the header, before anything is allocated."""
    if math.prod(size) > MAX_VOXELS:
        raise MRSynthError(
            f"{name} is {' x '.join(map(str, size))} voxels, over the limit of {MAX_VOXELS:,}. Crop it to the head."
        )


def is_sheared(direction: Sequence[float]) -> bool:
    """Whether the axes of a 3D direction matrix are not at right angles."""
    axes = np.reshape(direction, (3, 3))
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() > SHEAR_TOLERANCE)


def checked_values(image: sitk.Image, name: Path | str) -> sitk.Image:
    """Refuse a constant volume and one with holes; turn NaN around the scan, as reslicing leaves it, into air."""
    voxels = sitk.GetArrayViewFromImage(image)
    low, high = voxels.min(), voxels.max()
    if low == high:
        raise MRSynthError(f"{name} holds no image: every voxel is {low:g}.")
    if np.isfinite(low) and np.isfinite(high):
        return image
    if np.isinf(voxels).any():
        raise MRSynthError(f"{name} has infinite voxels. Replace them, or export the scan again.")
    known = ~np.isnan(voxels)
    if not known.any() or any(_has_holes(known, axis) for axis in range(3)):
        raise MRSynthError(f"{name} has NaN voxels inside the scan. Replace them, or export the scan again.")
    log.warning("%s has NaN voxels around the scan; they are read as air.", name)
    filled = sitk.GetImageFromArray(np.where(known, voxels, np.nanmin(voxels)))
    filled.CopyInformation(image)
    return checked_values(filled, name)


def _has_holes(known: np.ndarray, axis: int) -> bool:
    """Whether any line of voxels along `axis` has an unknown one between two known ones."""
    lines = np.moveaxis(known, axis, 0)
    runs = (lines[1:] > lines[:-1]).sum(axis=0) + lines[0]
    return bool((runs > 1).any())
