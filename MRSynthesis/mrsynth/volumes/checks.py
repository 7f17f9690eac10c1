"""What any volume must satisfy, whatever file it came from."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice

MAX_VOXELS = 2**32
SHEAR_TOLERANCE = 1e-4  # cosine between two axes; 0.03 mm over 300 mm
ROUNDED_SHEAR = 3e-3  # a sixth of a degree: what three decimals in a header can cause, and less than any gantry tilt
NO_ORIENTATION = Notice(
    "no-orientation", "The scan's file does not say which way it lies. It is read as axial; check left and right."
)

log = logging.getLogger(__name__)


def check_size(size: Sequence[int], name: Path | str) -> None:
    """Refuse from the header, before anything is allocated."""
    if math.prod(size) > MAX_VOXELS:
        raise MRSynthError(
            f"{name} is {' x '.join(map(str, size))} voxels, over the limit of {MAX_VOXELS:,}. Crop it to the head."
        )


def check_header(size: Sequence[int], values_per_voxel: int, name: Path | str) -> None:
    """Refuse what is not one grey volume of a size that can be read."""
    if any(length > 1 for length in size[3:]):
        raise MRSynthError(f"{name} is {len(size)}D ({' x '.join(map(str, size))}). Save the one 3D volume you need.")
    if values_per_voxel > 1:
        raise MRSynthError(
            f"{name} has {values_per_voxel} values a voxel (colour, complex or 4D). Give one grey 3D volume."
        )
    if min(size, default=0) < 1:
        raise MRSynthError(f"{name} holds no voxels.")
    check_size(size, name)


def is_sheared(direction: Sequence[float], tolerance: float = SHEAR_TOLERANCE) -> bool:
    """Whether the axes of a 3D direction matrix are not at right angles."""
    axes = np.reshape(direction, (3, 3))
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() > tolerance)


def checked_volume(image: sitk.Image, name: Path | str) -> sitk.Image:
    """What `mended` returns, unless every voxel is the same. `name` is what a refusal calls the image."""
    image = mended(image, name)
    voxels = sitk.GetArrayViewFromImage(image)
    middle = voxels[len(voxels) // 2]  # nearly always settles it
    if middle.min() == middle.max() and voxels.min() == voxels.max():
        raise MRSynthError(f"{name} holds no image: every voxel is {voxels.min():g}.")
    return image


def mended(image: sitk.Image, name: Path | str) -> sitk.Image:
    """A 3D image with finite values, and with axes that are square if only rounding kept them from it.

    `image` itself is never changed. It is returned if there is nothing to mend.
    """
    image = _without_nan(image, name)
    if not is_sheared(image.GetDirection(), SHEAR_TOLERANCE / 10) or is_sheared(image.GetDirection(), ROUNDED_SHEAR):
        return image
    axes = np.reshape(image.GetDirection(), (3, 3))
    left, _, right = np.linalg.svd(axes)
    to_middle = (np.array(image.GetSize()) - 1) / 2 * image.GetSpacing()  # which stays where it is
    squared = sitk.Image(image)
    squared.SetDirection((left @ right).ravel().tolist())
    squared.SetOrigin((image.GetOrigin() + (axes - left @ right) @ to_middle).tolist())
    return squared


def _without_nan(image: sitk.Image, name: Path | str) -> sitk.Image:
    """Refuse a volume with holes; turn NaN around the scan, as reslicing leaves it, into air."""
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind != "f" or np.isfinite([voxels.min(), voxels.max()]).all():
        return image
    if np.isinf(voxels).any():
        raise MRSynthError(f"{name} has infinite voxels. Replace them, or export the scan again.")
    known = ~np.isnan(voxels)
    if not known.any() or any(_has_holes(known, axis) for axis in range(3)):
        raise MRSynthError(f"{name} has NaN voxels inside the scan. Replace them, or export the scan again.")
    log.warning("%s has NaN voxels around the scan; they are read as air.", name)
    filled = sitk.GetImageFromArray(np.where(known, voxels, np.nanmin(voxels)))
    filled.CopyInformation(image)
    return filled


def _has_holes(known: np.ndarray, axis: int) -> bool:
    """Whether any line of voxels along `axis` has an unknown one between two known ones."""
    lines = np.moveaxis(known, axis, 0)
    runs = (lines[1:] > lines[:-1]).sum(axis=0) + lines[0]
    return bool((runs > 1).any())
