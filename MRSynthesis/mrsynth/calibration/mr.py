"""The head, the zero and the unit of a coarse MR."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.background import Fills, union
from mrsynth.calibration.cranium import boxed_head, head_box, mr_cranium, without_arms
from mrsynth.calibration.head import Head, step_ratio
from mrsynth.calibration.levels import Levels, mr_unit, thinned
from mrsynth.calibration.morphology import dilate, erode_from_edges, main_parts, opened, reached, solid
from mrsynth.calibration.quality.noise import noise_floor
from mrsynth.core.errors import MRSynthError


def mr_levels(coarse: Head, fills: Fills, bright_fluid: bool | None) -> Levels:
    """`coarse` holds an MR's voxels and `fills` their constant regions. `bright_fluid` is True for T2, False for T1."""
    filled = union(fills, coarse.mask.shape)
    scanned = thinned(coarse.voxels[~filled])
    if not scanned.size or not np.ptp(scanned):  # a drawn shape, or nothing
        fills, filled, scanned = {}, np.zeros_like(filled), thinned(coarse.voxels.ravel())
    head = _find_head(coarse, filled)
    around = dilate(head.mask, 2) & ~head.mask
    # The value that the scan was masked with, if it was: a fill that reaches the head on all sides.
    masked = next((value for value in fills if np.count_nonzero(fills[value] & around) > 0.75 * around.sum()), None)
    voxels = np.where(filled, scanned.min(), coarse.voxels) if fills else coarse.voxels
    if masked is not None and not _has_scalp(replace(head, voxels=voxels), bright_fluid):
        head = head.with_stripped_brain(~filled & (coarse.voxels != masked))
        interior = head.mask
        level = float(np.percentile(thinned(voxels[interior]), limit.UNIT_PERCENTILE))
    else:
        interior = head.interior()
        neck = (head.depths > limit.HIGHEST_NECK_MM) & (head.areas < limit.NECK_AREA * np.pi * (head.size_mm / 2) ** 2)
        upper = interior & ((head.depths < limit.UNIT_HEIGHT_MM) & ~neck)[:, None, None]
        interior = upper if upper.any() else interior
        level = float(np.median(thinned(voxels[interior])))
    zero, guessed = _zero(scanned, level, masked, head.stripped)
    if level <= zero:
        raise MRSynthError("The head's interior holds no signal. Check that the volume is a magnitude MR image.")
    level = zero + mr_unit(replace(head, voxels=voxels), interior, level - zero, zero, bright_fluid)
    tolerance = limit.LEAST_OFFSET * (level - zero)
    zero = 0.0 if abs(zero) < tolerance and zero != masked else zero
    false_air = {value: dilate(fills[value], 2) | ~head.mask for value in fills if abs(value - zero) > tolerance}
    return Levels(head, zero, level - zero, false_air, zero_is_guessed=guessed)


def _zero(scanned: np.ndarray, level: float, masked: float | None, stripped: bool) -> tuple[float, bool]:
    """The stored value of no signal, and whether it is only a guess. Air and bone are the darkest that is `scanned`."""
    darkest, dark = np.percentile(scanned, [0.02, 0.5]).tolist()
    if masked is None:
        return dark, False  # not the very darkest, which interpolation may have pushed below zero
    # A brain need not hold anything dark, so only z-scores tell that the mask's value lies too low.
    z_scores = abs(level) < (level - darkest) / 2
    highest = (limit.DARKEST_IN_BRAIN if z_scores else 1) if stripped else limit.DARKEST_IN_HEAD
    unit = level - masked
    if dark > masked - limit.LEAST_OFFSET * unit and darkest < masked + highest * unit:
        return masked, False
    return (darkest - limit.USUAL_DARKEST_IN_BRAIN * (level - darkest), True) if stripped else (dark, False)


def _find_head(coarse: Head, filled: np.ndarray) -> Head:
    head = coarse.with_mask(_head_mask(coarse.voxels, filled, coarse.pixel_mm))
    width = len(reached(head.mask, 2)) * head.spacing[2]
    # If the slice step in the header is too large, what seems to be the trunk is brain.
    if width <= limit.HEAD_WIDTH_MM and (
        head.height_mm <= limit.HEAD_HEIGHT_MM or (step_ratio(head) or 1) > limit.USUAL_STEP_RATIO[1]
    ):
        return head
    box = head_box(mr_cranium(head.mask, head.spacing), head.mask, head.spacing)
    return boxed_head(coarse, box, _head_mask(coarse.voxels[box], filled[box], coarse.pixel_mm, boxed=True))


def _head_mask(voxels: np.ndarray, filled: np.ndarray, pixel_mm: float, boxed: bool = False) -> np.ndarray:
    if filled.any() and not filled.all():
        # Make the fills look like the scan's own air, if it has any.
        scanned = thinned(voxels[~filled])
        darkest, dark, dim, top = np.percentile(scanned, [0.02, 0.5, 10, 99])
        holds_air = np.mean(scanned < dark + limit.LEAST_TISSUE * (top - dark)) > 0.2
        voxels = np.where(filled, np.float32(dim if holds_air else darkest), voxels)
    smooth = ndimage.gaussian_filter(voxels, (0, 0.55, 0.55), radius=1)
    floor, dim, top = np.percentile(smooth[:, ::2, ::2], [10, 30, 99])
    noise = noise_floor(voxels, smooth < dim) if filled.mean() < limit.FILL_OF_MASKED else 0.0
    least = max(limit.LEAST_TISSUE * (top - floor), limit.TISSUE_OVER_NOISE * noise)
    tissue = main_parts(smooth > floor + least, 0.02)
    if boxed:  # before gaps are closed, which would join them to the head
        tissue = without_arms(tissue)
    # The skull is dark, so the scalp may be only a thin ring: fill first, and drop ghosts afterwards.
    return main_parts(opened(solid(tissue, round(9 / pixel_mm)), round(3 / pixel_mm)), 0.25)


def shows_skull(head: Head) -> bool:
    """Whether anything darker parts the surface of the `head` from its inside. A limb has only fat on muscle."""
    layers = _layers(head, None)[:, 0]
    above, below = np.maximum.accumulate(layers), np.maximum.accumulate(layers[::-1])[::-1]
    return bool((np.minimum(above, below) - layers > limit.LEAST_SKULL_DIP / 2).any())


def _has_scalp(head: Head, bright_fluid: bool | None) -> bool:
    """Whether a masked `head` has a plainly dark layer a little way under its surface, as a stripped brain has not."""
    layers = _layers(head, bright_fluid)
    dips = np.maximum.accumulate(layers) - layers > limit.LEAST_SKULL_DIP
    # A scalp that is dim, as with fat suppression, leaves no dip but a thick dark rim.
    return bool((dips & (layers < limit.BRIGHTEST_SKULL)).any() or (layers[3:, 1] < limit.DARK_RIM).any())


def _layers(head: Head, bright_fluid: bool | None) -> np.ndarray:
    """The 30th and the 50th percentile of each layer of the `head`, from its surface inward, over its median."""
    upper = head.upper_slices()
    inside, voxels = head.mask[upper], head.voxels[upper] - head.voxels[upper].min()
    values = thinned(voxels[inside])
    median, brightest = np.percentile(values, [50, 98])
    # Where wide ventricles are bright, the median is theirs, and the brain itself would look like a dark rim.
    if bright_fluid and np.any(tissue := values < limit.BELOW_FLUID * brightest):
        median = min(median, limit.DEEP_BRAIN[1] * np.median(values[tissue]))
    level, layers = max(float(median), 1e-30), []
    for _ in range(round(limit.SKULL_DEPTH_MM / head.pixel_mm)):
        deeper = erode_from_edges(inside, 1)
        if deeper.any():
            layers.append(np.percentile(voxels[inside & ~deeper], [30, 50]) / level)
        inside = deeper
    return np.reshape(layers, (-1, 2))
