"""Findings that a synthetic MR shows and the acquired one lacks. Nothing is inserted: the scans are real."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.calibration import Calibration
from mrsynth.calibration.morphology import IN_PLANE
from mrsynth.volumes.axial import AxialView

CONTRAST = 0.3  # in medians of the brain: a finding lies this far from it, and from all that was acquired nearby
NEARBY_MM = 3.0  # the two scans may be this far out of line
LEAST_AREA_MM2 = 100.0  # within a slice; most smaller ones are sulci and vessels
FINEST_MM = 0.9  # finer pixels are passed over, for speed
SHADING_MM = 30.0  # what is wider is the coil's


def invented_area_mm2(synthetic: sitk.Image, acquired: Calibration) -> float:
    """The area of the largest invented finding in the brain, or 0 if there is none. Both scans lie on one grid."""
    brain = AxialView.of(acquired.brain_mask()).voxels > 0
    return largest_invention_mm2(AxialView.of(synthetic).voxels, acquired.view.voxels, brain, acquired.view.spacing[1:])


def largest_invention_mm2(made: np.ndarray, real: np.ndarray, brain: np.ndarray, spacing: Sequence[float]) -> float:
    """The same for (slice, row, column) arrays, whose rows and columns have this `spacing` in mm."""
    if not brain.any():
        return 0.0
    strides = np.maximum(1, np.rint(FINEST_MM / np.array(spacing))).astype(int)
    (box,) = ndimage.find_objects(brain.astype(np.uint8))
    kept = tuple(slice(span.start, span.stop, stride) for span, stride in zip(box, (1, *strides), strict=True))
    made, real, brain = made[kept].astype(np.float32), real[kept].astype(np.float32), brain[kept]
    pixel_mm = strides * spacing
    size = np.ceil(2 * SHADING_MM / pixel_mm)
    total, weight = (ndimage.uniform_filter(one, size, axes=(1, 2)) for one in (real * brain, brain.astype(np.float32)))
    real = ndimage.gaussian_filter(real * weight / total.clip(1e-6), 0.7 / pixel_mm, axes=(1, 2))
    made, real = (one / max(np.median(one[brain]), 1e-6) for one in (made, real))
    reach = 2 * np.rint(NEARBY_MM / pixel_mm).astype(int) + 1
    bright = made > ndimage.maximum_filter(real * brain, reach, axes=(1, 2)).clip(1) + CONTRAST
    dark = made < ndimage.minimum_filter(real, reach, axes=(1, 2)).clip(max=1) - CONTRAST
    patches, _ = ndimage.label((bright | dark) & brain, IN_PLANE)
    largest = np.bincount(patches.ravel())[1:].max(initial=0) * pixel_mm.prod()
    return float(largest) if largest >= LEAST_AREA_MM2 else 0.0


def inventions_text(areas_mm2: list[float]) -> str:
    """For a model's card, given `invented_area_mm2` of each held-out scan."""
    count = np.count_nonzero(areas_mm2)
    return (
        f"In {count} of {len(areas_mm2)} real scans ({100 * count / len(areas_mm2):.0f} %) it draws a finding of "
        f"{LEAST_AREA_MM2:.0f} square mm or more that the acquired MR lacks."
    )
