"""The head, the zero and the unit of a coarse MR."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrsynth.calibration.background import Fills, union
from mrsynth.calibration.cranium import HEAD_HEIGHT_MM, HEAD_WIDTH_MM, boxed_head, head_box, mr_cranium, without_arms
from mrsynth.calibration.head import USUAL_STEP_RATIO, Head, step_ratio
from mrsynth.calibration.levels import Levels, thinned
from mrsynth.calibration.morphology import grow, main_parts, opened, shrink_from_edges, solid
from mrsynth.core.errors import MRSynthError

LEAST_TISSUE = 0.06  # of the way from air to the brightest tissue
SKULL_DEPTH_MM = 24.0  # scalp and skull lie within this of the skin
# In medians of the head. The skull's limits are for the 30th and the 50th percentile of a layer.
LEAST_SKULL_DIP, BRIGHTEST_SKULL, DARK_RIM = 0.1, (0.68, 0.75), 0.55
UNIT_HEIGHT_MM = 145.0  # the MR unit is taken from the vertex to the skull base, so that a neck does not count
# If the vertex was not scanned, a neck is known by its share of the head's area.
HIGHEST_NECK_MM, NECK_AREA = 110.0, 0.5
# In whole heads, the MR unit lies at this percentile of the brain's values, give or take 4, in T1, T2 and FLAIR.
UNIT_PERCENTILE = 46
# In MR units. A smaller offset cannot be told from the floor that noise leaves in a magnitude image.
LEAST_OFFSET = 0.05
# In MR units: how far above zero the darkest voxels of a masked head lie at most, and those of a stripped brain.
DARKEST_IN_HEAD, DARKEST_IN_BRAIN = 0.25, 0.6
USUAL_DARKEST_IN_BRAIN = 0.05


def mr_levels(coarse: Head, fills: Fills) -> Levels:
    """`coarse` holds an MR's voxels, and `fills` their constant regions."""
    filled = union(fills, coarse.mask.shape)
    scanned = thinned(coarse.voxels[~filled])
    if not scanned.size or not np.ptp(scanned):  # a drawn shape, or nothing
        fills, filled, scanned = {}, np.zeros_like(filled), thinned(coarse.voxels.ravel())
    head = _find_head(coarse, filled)
    around = grow(head.mask, 2) & ~head.mask
    # The value that the scan was masked with, if it was: a fill that reaches the head on all sides.
    masked = next((value for value in fills if np.count_nonzero(fills[value] & around) > 0.75 * around.sum()), None)
    voxels = np.where(filled, scanned.min(), coarse.voxels) if fills else coarse.voxels
    if masked is not None and not _has_skull(replace(head, voxels=voxels)):
        head = head.with_stripped_brain(~filled & (coarse.voxels != masked))
        level = float(np.percentile(thinned(voxels[head.mask]), UNIT_PERCENTILE))
    else:
        interior = head.interior()
        neck = (head.depths > HIGHEST_NECK_MM) & (head.areas < NECK_AREA * np.pi * (head.size_mm / 2) ** 2)
        upper = interior & ((head.depths < UNIT_HEIGHT_MM) & ~neck)[:, None, None]
        level = float(np.median(thinned(voxels[upper if upper.any() else interior])))
    zero, guessed = _zero(scanned, level, masked, head.stripped)
    if level <= zero:
        raise MRSynthError("The head's interior holds no signal. Check that the volume is a magnitude MR image.")
    tolerance = LEAST_OFFSET * (level - zero)
    zero = 0.0 if abs(zero) < tolerance and zero != masked else zero
    false_air = {value: grow(fills[value], 2) | ~head.mask for value in fills if abs(value - zero) > tolerance}
    return Levels(head, zero, level - zero, false_air, zero_is_guessed=guessed)


def _zero(scanned: np.ndarray, level: float, masked: float | None, stripped: bool) -> tuple[float, bool]:
    """The stored value of no signal, and whether it is only a guess. Air and bone are the darkest that is `scanned`."""
    darkest, dark = np.percentile(scanned, [0.02, 0.5]).tolist()
    if masked is None:
        return dark, False  # not the very darkest, which interpolation may have pushed below zero
    # A brain need not hold anything dark, so only z-scores tell that the mask's value lies too low.
    z_scores = abs(level) < (level - darkest) / 2
    highest = (DARKEST_IN_BRAIN if z_scores else 1) if stripped else DARKEST_IN_HEAD
    unit = level - masked
    if dark > masked - LEAST_OFFSET * unit and darkest < masked + highest * unit:
        return masked, False
    return (darkest - USUAL_DARKEST_IN_BRAIN * (level - darkest), True) if stripped else (dark, False)


def _find_head(coarse: Head, filled: np.ndarray) -> Head:
    head = coarse.with_mask(_head_mask(coarse.voxels, filled, coarse.pixel_mm))
    width = np.count_nonzero(head.mask.any(axis=(0, 1))) * head.spacing[2]
    # If the slice step in the header is too large, what seems to be the trunk is brain.
    if width <= HEAD_WIDTH_MM and (head.height_mm <= HEAD_HEIGHT_MM or (step_ratio(head) or 1) > USUAL_STEP_RATIO[1]):
        return head
    box = head_box(mr_cranium(head.mask, head.spacing), head.spacing)
    return boxed_head(coarse, box, _head_mask(coarse.voxels[box], filled[box], coarse.pixel_mm, boxed=True))


def _head_mask(voxels: np.ndarray, filled: np.ndarray, pixel_mm: float, boxed: bool = False) -> np.ndarray:
    if filled.any() and not filled.all():
        # Make the fills look like the scan's own air, if it has any.
        scanned = thinned(voxels[~filled])
        darkest, dark, dim, top = np.percentile(scanned, [0.02, 0.5, 10, 99])
        holds_air = np.mean(scanned < dark + LEAST_TISSUE * (top - dark)) > 0.2
        voxels = np.where(filled, np.float32(dim if holds_air else darkest), voxels)
    smooth = ndimage.gaussian_filter(voxels, (0, 0.55, 0.55), radius=1)
    floor, top = np.percentile(smooth[:, ::2, ::2], [10, 99])
    tissue = main_parts(smooth > floor + LEAST_TISSUE * (top - floor), 0.02)
    if boxed:  # before gaps are closed, which would join them to the head
        tissue = without_arms(tissue)
    # The skull is dark, so the scalp may be only a thin ring: fill first, and drop ghosts afterwards.
    return main_parts(opened(solid(tissue, round(9 / pixel_mm)), round(3 / pixel_mm)), 0.25)


def _has_skull(head: Head) -> bool:
    """Whether a dark layer lies a little way under the surface of the `head`."""
    upper = head.upper_slices()
    inside, voxels = head.mask[upper], head.voxels[upper] - head.voxels[upper].min()
    level, layers = max(float(np.median(voxels[inside])), 1e-30), []
    for _ in range(round(SKULL_DEPTH_MM / head.pixel_mm)):
        deeper = shrink_from_edges(inside, 1)
        if deeper.any():
            layers.append(np.percentile(voxels[inside & ~deeper], [30, 50]) / level)
        inside = deeper
    profiles = np.reshape(layers, (-1, 2))  # from the surface inward
    under_scalp = (np.maximum.accumulate(profiles) - profiles > LEAST_SKULL_DIP) & (profiles < BRIGHTEST_SKULL)
    # A scalp that is dim, as with fat suppression, leaves no dip but a thick dark rim.
    return bool(under_scalp.any() or (profiles[3:, 1] < DARK_RIM).any())
