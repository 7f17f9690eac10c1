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


def invented_areas_mm2(synthetic: sitk.Image, acquired: Calibration) -> list[float]:
    """The area of the largest invented finding in each slice of brain, or 0. Both scans lie on one grid."""
    brain = AxialView.of(acquired.brain_mask()).voxels > 0
    return inventions_mm2(AxialView.of(synthetic).voxels, acquired.view.voxels, brain, acquired.view.spacing[1:])


def inventions_mm2(made: np.ndarray, real: np.ndarray, brain: np.ndarray, spacing: Sequence[float]) -> list[float]:
    """The same for (slice, row, column) arrays, whose rows and columns have this `spacing` in mm."""
    if not brain.any():
        return []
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
    areas = np.bincount(patches.ravel()) * pixel_mm.prod()
    areas[0] = 0
    largest = areas[patches].max(axis=(1, 2))[brain.any(axis=(1, 2))]
    return np.where(largest >= LEAST_AREA_MM2, largest, 0).tolist()


def invention_shares(scans: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The per cent of `scans` with an invented finding, and of their slices, given `invented_areas_mm2` of each.

    A ventricle that is out of line counts too, so nearly every whole head has one. The slices still rank models.
    """
    slices = np.concatenate(scans)
    return 100 * sum(map(any, scans)) / len(scans), 100 * np.count_nonzero(slices) / max(len(slices), 1)


def inventions_text(scans: Sequence[Sequence[float]]) -> str:
    """For a model's card, given `invented_areas_mm2` of each held-out scan."""
    of_scans, of_slices = invention_shares(scans)
    text = (
        f"In {sum(map(any, scans))} of {len(scans)} real scans ({of_scans:.0f} %) it draws a finding of "
        f"{LEAST_AREA_MM2:.0f} square mm or more that the acquired MR lacks."
    )
    return text if of_slices == of_scans else f"{text} It does so in {of_slices:.0f} % of their slices of brain."
