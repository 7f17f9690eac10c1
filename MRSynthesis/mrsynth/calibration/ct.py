"""The head and the brain's level in a coarse CT. The holder, the table and padding values are not the head."""

from itertools import pairwise

import numpy as np

from mrsynth.calibration.background import LEAST_FILL, Fills, union
from mrsynth.calibration.cranium import boxed_head, ct_cranium, head_box
from mrsynth.calibration.head import BONE_HU, Head
from mrsynth.calibration.levels import Levels, thinned
from mrsynth.calibration.modality import CTValues
from mrsynth.calibration.morphology import grow, main_parts, opened, shrink, solid, spread
from mrsynth.core.companding import BRAIN_HU
from mrsynth.core.contrasts import CT

TISSUE_HU = -300
DENSE_HU = 110
FAT_HU = -85
LEAST_FAT = 0.0005  # share of a true CT's voxels
HOLDER_HALF_THICKNESS_MM = 4.0
THINNEST_SCALP_MM = 5.0
LEAST_SKULL = 0.01  # share of a head that is bone
BRAIN_BAND_HU = 24  # on each side of the brain's level; fluid and fresh blood lie beyond


def ct_levels(coarse: Head, fills: Fills, stored: CTValues) -> Levels:
    """`coarse` holds a CT's voxels, `fills` their constant regions, and `stored` says what their values mean."""
    false_air = {value: region for value, region in fills.items() if _is_false_air(value - stored.zero, stored)}
    hu = standard_hu(coarse.voxels - np.float32(stored.zero), stored.soft_tissue, stored.ceiling)
    hu[union(false_air, hu.shape)] = CT.air
    tissue = hu > TISSUE_HU
    if np.count_nonzero(hu > BONE_HU) < LEAST_SKULL * np.count_nonzero(tissue) and fills:
        head = coarse.with_stripped_brain(tissue)
        cranium = head.interior(2)
    else:
        cranium = ct_cranium(hu, coarse.pixel_mm)
        box = head_box(cranium, coarse.spacing)
        head = boxed_head(coarse, box, _head_mask(hu[box], coarse.pixel_mm))
    brain = head.calm_voxels[cranium if cranium.any() else head.interior()] - np.float32(stored.zero)
    outside = ~head.mask if np.isfinite(stored.ceiling) else ~shrink(head.mask, 1)
    false_air = {value: outside for value, region in false_air.items() if (region & ~head.mask).mean() > LEAST_FILL}
    return Levels(head, stored.zero, _brain_hu(brain), false_air, cranium)


def standard_hu(hu: np.ndarray, level: float, ceiling: float) -> np.ndarray:
    """A copy of `hu` for fixed thresholds: brain is moved from its `level` to 33, and what a window cut off at its
    `ceiling` is bone again."""
    moved = hu - np.float32(level - BRAIN_HU)
    if ceiling < 1000:
        moved[hu >= ceiling] = 1000
    return moved


def shows_fat(hu: np.ndarray) -> bool:
    """False for a CT that was saved with a window, in which fat reads as air. Blurred edges fill both bands alike."""
    fat, edges = (np.mean(np.abs(hu - centre) < 50) for centre in (FAT_HU, TISSUE_HU))
    return bool(fat - 1.5 * edges > LEAST_FAT)


def _is_false_air(hu: float, stored: CTValues) -> bool:
    """A head that was cropped tightly has clipped bone in its corners, and a drawn one has brain there."""
    return hu > -900 and hu != stored.ceiling and abs(hu - stored.soft_tissue) > 1


def _brain_hu(values: np.ndarray) -> float:
    """The centre of the peak that grey and white matter make together, found by mean shift."""
    counts, edges = np.histogram(thinned(values), 1024, (-128.125, 127.875))
    hu = (edges[:-1] + edges[1:]) / 2
    # Fluid can outweigh tissue, as in hydrocephalus, so start from above.
    level = float(hu[np.searchsorted(counts.cumsum(), 0.67 * counts.sum())])
    for _ in range(30):
        weights = counts * (1 - ((hu - level) / BRAIN_BAND_HU) ** 2).clip(0) ** 2
        if not weights.any():
            return BRAIN_HU
        level = float(np.average(hu, weights=weights))
    return level


def _head_mask(hu: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The head in a coarse CT in `hu`, whose pixels measure `pixel_mm`."""

    def pixels(mm: float) -> int:
        return round(mm / pixel_mm)

    tissue, dense, reach = hu > TISSUE_HU, hu > DENSE_HU, pixels(HOLDER_HALF_THICKNESS_MM)
    thick = opened(tissue, reach)
    # A table or a pad can be thick too, but it holds no soft tissue, or is not joined to the head.
    soft = opened(tissue & (hu > -30) & ~dense, 1)
    core = spread(_through_slices(main_parts(soft & thick if soft.any() else thick, 0.25), thick), thick, pixels(30))
    if not core.any():
        return core
    # Where an ear presses on the holder, both are in the core. Follow the holder's dense shell in from outside.
    face = _in_front_of(core)
    shell = dense & ~opened(dense, reach) & ~face
    holder = grow(spread(shell & ~grow(solid(core, 2 * reach), reach), shell, pixels(40)), 1)
    # Ears and the nose are thin, but joined to the head.
    body = spread(core & ~holder, tissue & ~holder, reach + 1)
    body |= spread(body, body | (grow(tissue, reach) & face), pixels(70)) & tissue
    gap_mm = 7
    if not shows_fat(hu):
        # Without fat the muscles of the face and neck float apart.
        body |= tissue & ~holder & grow(core.max(axis=0, keepdims=True), pixels(12))
        gap_mm = 14
    # Bone is never bare, which keeps the scalp of a CT without fat too.
    return solid(body | grow(body & (hu > BONE_HU), pixels(THINNEST_SCALP_MM)), pixels(gap_mm))


def _through_slices(seeds: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Carry `seeds` straight up and down, in place, to reach the slices that are all bone."""
    for way in (slice(None), slice(None, None, -1)):
        for (before, after), allowed in zip(pairwise(seeds[way]), within[way][1:], strict=True):
            after |= before & allowed
    return seeds


def _in_front_of(core: np.ndarray) -> np.ndarray:
    """The (row, column) region of the face, where no holder is."""
    rows, columns = (np.flatnonzero(core.any(axis=others)) for others in ((0, 2), (0, 1)))
    region = np.zeros(core.shape[1:], bool)
    margin = len(columns) // 16
    region[: rows[len(rows) // 2], columns[margin] : columns[-1 - margin]] = True
    return region
