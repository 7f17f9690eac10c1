"""Find the slices of a CT in which metal or heavy streaks spoil the brain."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrsynth.calibration import Calibration
from mrsynth.calibration.morphology import grow, local_mean, shrink, solid
from mrsynth.calibration.quality.noise import noise_of

METAL_HU = 2900.0  # most scanners clip at 3071; the densest bone reads about 2000
LEAST_METAL_MM2 = 3.0  # a craniotomy's screw is smaller, and casts no streaks
SHARP_KERNEL_NOISE_HU = 20.0
LEAST_METAL_IF_SHARP_MM2 = 12.0  # a bone kernel overshoots to the limit at the edge of dense bone
STREAK_HU = -20.0  # nothing in a brain is this dark, but air and a rare lipoma
AIR_HU, CLIPPED_AIR_HU = -250.0, -40.0
LEAST_STREAK_MM2 = 120.0
LEAST_STREAK_LENGTH_MM = 25.0
BRAIN_MARGIN_MM = 5.0  # the cranium that calibration finds ends this short of the brain's top and bottom


def spoiled_slices(scan: Calibration) -> tuple[list[int], list[int]]:
    """The slices of `scan.view` that hold both brain and metal, and the others with heavy streaks in the brain."""
    head = scan.head
    if scan.cranium is None or not scan.cranium.any():
        return [], []
    found = np.flatnonzero(scan.cranium.any(axis=(1, 2)))
    noise = noise_of(head.voxels, shrink(scan.cranium, 2))
    reach = int(BRAIN_MARGIN_MM / scan.view.spacing[0])
    first, last = head.positions(0)[found[[0, -1]]]
    brain_slices = range(max(0, first - reach), min(len(scan.view.voxels), last + reach + 1))
    metal = _with_metal(scan, brain_slices, noise)
    stride = head.strides[0]
    streaked = {
        index + offset - stride // 2
        for index in head.positions(0)[found[_with_streaks(scan, found, noise)]].tolist()
        for offset in range(stride)
    }
    return metal, sorted(streaked.intersection(brain_slices) - set(metal))


def _with_metal(scan: Calibration, slices: range, noise: float) -> list[int]:
    view = scan.view
    peaks = view.voxels[slices.start : slices.stop].max(axis=(1, 2))
    suspects = [index for index, peak in zip(slices, peaks, strict=True) if peak >= METAL_HU]
    if not suspects:
        return []
    # Pins and earrings stand just outside the skin. The table's rails do not streak the brain.
    near = replace(scan.head, mask=grow(scan.head.mask.max(axis=0, keepdims=True), round(20 / scan.head.pixel_mm)))
    around = near.fine_mask((1, *view.voxels.shape[1:]))[0]
    least = LEAST_METAL_IF_SHARP_MM2 if noise > SHARP_KERNEL_NOISE_HU else LEAST_METAL_MM2

    def largest_mm2(index: int) -> float:
        labels, _ = ndimage.label((view.voxels[index] >= METAL_HU) & around)
        return float(np.bincount(labels[labels > 0], minlength=1).max() * view.spacing[1] * view.spacing[2])

    return [index for index in suspects if largest_mm2(index) >= least]


def _with_streaks(scan: Calibration, slices: np.ndarray, noise: float) -> np.ndarray:
    """Which of the coarse `slices` have long dark bands well inside the skull."""
    assert scan.cranium is not None
    head = scan.head
    hu, cranium = scan.standard_voxels[slices], scan.cranium[slices]
    inside = shrink(solid(cranium, round(12 / head.pixel_mm)), 2)
    # Beside air and bone, partial volume gives any value.
    dark = (
        inside & (local_mean(hu) < STREAK_HU - noise / 2) & ~grow(hu < (CLIPPED_AIR_HU if scan.windowed else AIR_HU), 3)
    )
    pixel_mm2 = head.spacing[1] * head.spacing[2]

    def has_bands(plane: np.ndarray) -> bool:
        if plane.sum() * pixel_mm2 < LEAST_STREAK_MM2:
            return False
        boxes = ndimage.find_objects(ndimage.label(plane, np.ones((3, 3)))[0])
        longest = max(np.hypot(rows.stop - rows.start, columns.stop - columns.start) for rows, columns in boxes)
        return bool(longest * head.pixel_mm >= LEAST_STREAK_LENGTH_MM)

    return np.array([has_bands(plane) for plane in dark])
