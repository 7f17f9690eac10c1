"""What spoils a scan of a head: empty slices, noise, and in CT rounding, clipping, metal and streaks."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from scipy import ndimage

from mrsynth.calibration import Calibration
from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.levels import thinned
from mrsynth.calibration.morphology import dilate, erode, local_mean, opened, reached, solid
from mrsynth.calibration.quality.noise import noise_floor, noise_of
from mrsynth.core.contrasts import CT
from mrsynth.core.notices import Notice
from mrsynth.core.scales import BRAIN_HU

STREAKS = "Do not trust the result there: a streak can be drawn as a cleft or a lesion."


def quality_notices(scan: Calibration, voxel_mm: Sequence[float]) -> Iterator[Notice]:
    """Warnings about a `scan` for a model that averages it to `voxel_mm`, in the order of the axial view."""
    if scan.empty_slices:
        yield Notice(
            "empty-slices",
            f"The scan is empty in {_named(scan.empty_slices, scan)}. The result there is blank, or only guessed from "
            "the slices beside the gap. Load the series again if you can.",
        )
    averaging = np.sqrt(np.divide(voxel_mm, scan.view.spacing).clip(1).prod())
    if scan.modality is not CT:
        if _mr_noise(scan) > limit.MOST_MR_NOISE * averaging:
            yield Notice("noise", "The scan is very noisy, so the result is coarse, and its contrast too weak.")
    elif scan.cranium is not None and scan.cranium.any():
        yield from _ct_notices(scan, scan.cranium, averaging)


def _mr_noise(scan: Calibration) -> float:
    """In the scan's unit, and on its own grid, where less of the anatomy looks like noise than on the coarse one."""
    upper = scan.head.upper_slices()[[0, -1]]
    plane = scan.view.voxels[scan.head.positions(0)[upper]].astype(np.float32)
    deep = scan.head.fine_mask(plane.shape, scan.head.deep(upper))
    return noise_floor(plane, deep) / scan.level


def _ct_notices(scan: Calibration, cranium: np.ndarray, averaging: float) -> Iterator[Notice]:
    noise = noise_of(scan.head.voxels, erode(cranium, 2))
    if (step := _rounding(scan, cranium)) >= limit.MOST_ROUNDING_HU:
        yield Notice(
            "rounded",
            f"The CT is rounded to steps of about {step} HU, too coarse to tell grey from white matter. Faint "
            "findings can be lost or invented. Use the original series if you have it.",
        )
    elif noise > limit.MOST_NOISE_HU * averaging:
        yield Notice(
            "noise",
            "The CT is very noisy, so the result is coarse, and faint findings can be lost or invented. "
            "Use a soft-tissue kernel's series if there is one.",
        )
    if not scan.stripped and (scan.windowed or scan.floor > limit.STREAK_HU):
        yield Notice(
            "clipped",
            "The CT was clipped to a window, so it cannot be checked for metal and streaks, which can be drawn as "
            "lesions. Use the original series if you have it.",
        )
    found = reached(cranium, 0)
    reach, stride = int(limit.BRAIN_MARGIN_MM / scan.view.spacing[0]), scan.head.strides[0]
    first, last = scan.head.positions(0)[found[[0, -1]]]
    brain_slices = range(max(0, first - reach), min(len(scan.view.voxels), last + reach + 1))
    if metal := _with_metal(scan, cranium, brain_slices, noise):
        yield Notice("metal", f"Metal lies in {_named(metal, scan)}. {STREAKS}")
    streaked = scan.head.positions(0)[found[_with_streaks(scan, cranium, found, noise)]].tolist()
    around = {index + offset - stride // 2 for index in streaked for offset in range(stride)}
    if others := sorted(around.intersection(brain_slices) - set(metal)):
        yield Notice("streaks", f"Heavy streak artefact crosses {_named(others, scan)}. {STREAKS}")


def _rounding(scan: Calibration, cranium: np.ndarray) -> int:
    """The least step between the brain's most common values, in HU. Rarer ones may come from an edit or an overlay."""
    fullest = cranium.sum(axis=(1, 2)).argmax()
    values, counts = np.unique(np.rint(scan.head.voxels[fullest][cranium[fullest]]), return_counts=True)
    if len(values) < 2 or counts.max() < limit.LEAST_ROUNDED * counts.sum():
        return 0
    return int(np.diff(np.sort(values[np.argsort(counts)[-3:]])).min())


def _with_metal(scan: Calibration, cranium: np.ndarray, slices: range, noise: float) -> list[int]:
    view, head = scan.view, scan.head
    peaks = view.voxels[slices.start : slices.stop].max(axis=(1, 2))
    suspects = [index for index, peak in zip(slices, peaks, strict=True) if peak >= limit.METAL_HU]
    if not suspects:
        return []
    shape = (1, *view.voxels.shape[1:])
    near = dilate(head.mask.max(axis=0, keepdims=True), round(limit.METAL_REACH_MM / head.pixel_mm))
    around = head.fine_mask(shape, near)[0]
    # At a low energy, bone reads as high as metal does. Then metal is certain only within the brain.
    bone = thinned(head.voxels[head.mask & (head.voxels > limit.BONE_HU)])
    densest_bone = limit.METAL_OVER_BONE * np.percentile(bone, 90) if bone.size else 0
    brain = erode(solid(cranium, 0), 2)
    least = limit.LEAST_METAL_IF_SHARP_MM2 if noise > limit.SHARP_KERNEL_NOISE_HU else limit.LEAST_METAL_MM2

    def largest_mm2(index: int) -> float:
        plane, nearest = view.voxels[index], np.abs(head.positions(0) - index).argmin()
        in_brain = head.fine_mask(shape, brain[[nearest]])[0]
        labels, _ = ndimage.label((plane >= limit.METAL_HU) & around & (in_brain | (plane > densest_bone)))
        return float(np.bincount(labels[labels > 0], minlength=1).max() * view.spacing[1] * view.spacing[2])

    return [index for index in suspects if largest_mm2(index) >= least]


def _with_streaks(scan: Calibration, cranium: np.ndarray, slices: np.ndarray, noise: float) -> np.ndarray:
    """Which of the coarse `slices` have long dark bands well inside the skull."""
    head, hu = scan.head, scan.standard_voxels[slices]
    brain = opened(cranium[slices], round(limit.WIDEST_ORBIT_MM / 2 / head.pixel_mm))
    inside = erode(solid(brain, round(limit.WIDEST_STREAK_MM / 2 / head.pixel_mm)), 2)
    # Beside air, partial volume gives any value, and beside bone lies the fat of the orbits.
    air = hu < (limit.CLIPPED_AIR_HU if scan.windowed else limit.TISSUE_HU)
    # Where brain reads high, water still reads 0.
    darkest = limit.STREAK_HU - noise / 2 - max(0.0, scan.level - BRAIN_HU)
    dark = inside & (local_mean(hu) < darkest) & ~dilate(air | (hu > limit.BONE_HU), 3)

    def has_bands(plane: np.ndarray) -> bool:
        if plane.sum() * head.spacing[1] * head.spacing[2] < limit.LEAST_STREAK_MM2:
            return False
        boxes = ndimage.find_objects(ndimage.label(plane, np.ones((3, 3)))[0])
        longest = max(np.hypot(rows.stop - rows.start, columns.stop - columns.start) for rows, columns in boxes)
        return bool(longest * head.pixel_mm >= limit.LEAST_STREAK_LENGTH_MM)

    return np.array([has_bands(plane) for plane in dark])


def _named(indices: Sequence[int], scan: Calibration) -> str:
    """As in "axial slices 3 to 5 and 9 of 30, counted from the lowest"."""
    runs = [[index + 1 for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    *others, last = (f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
    numbers = f"{', '.join(others)} and {last}" if others else last
    noun = "slices" if len(indices) > 1 else "slice"
    return f"axial {noun} {numbers} of {len(scan.view.voxels)}, counted from the lowest"
