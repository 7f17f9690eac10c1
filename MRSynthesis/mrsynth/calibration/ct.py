"""The head and the brain's level in a coarse CT. The holder, the table and padding values are not the head."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.background import Fills, union
from mrsynth.calibration.cranium import boxed_head, ct_cranium, head_box
from mrsynth.calibration.head import Head
from mrsynth.calibration.levels import Levels, brain_hu, thinned
from mrsynth.calibration.modality import CTValues
from mrsynth.calibration.morphology import IN_PLANE, dilate, erode, main_parts, opened, reached, solid, spread, within
from mrsynth.calibration.quality.noise import noise_of
from mrsynth.core.contrasts import CT
from mrsynth.core.scales import BRAIN_HU


def ct_levels(coarse: Head, fills: Fills, stored: CTValues) -> Levels:
    """`coarse` holds a CT's voxels, `fills` their constant regions, and `stored` says what their values mean."""
    false_air = {value: region for value, region in fills.items() if _is_false_air(value - stored.zero, stored)}
    air = union(false_air, coarse.mask.shape)
    head, cranium, level = _head_and_level(coarse, air, bool(fills), stored)
    if cranium.any() and abs(level - stored.soft_tissue) > limit.MISJUDGED_HU:
        head, cranium, level = _head_and_level(coarse, air, bool(fills), replace(stored, soft_tissue=level))
    outside = ~head.mask if np.isfinite(stored.ceiling) else ~erode(head.mask, 1)
    false_air = {value: outside for value, fill in false_air.items() if (fill & ~head.mask).mean() > limit.LEAST_FILL}
    return Levels(head, stored.zero, level, false_air, cranium)


def _head_and_level(coarse: Head, air: np.ndarray, masked: bool, stored: CTValues) -> tuple[Head, np.ndarray, float]:
    """The head, its cranium and its brain's HU, if fill values stand for `air` there, and brain is the soft tissue."""
    hu = standard_hu(coarse.voxels - np.float32(stored.zero), stored.soft_tissue, stored.ceiling)
    hu[air] = CT.air
    tissue = hu > limit.TISSUE_HU
    if masked and _is_bare_brain(thinned(hu[tissue])):
        head = coarse.with_stripped_brain(tissue)
        cranium = head.interior(2)
    else:
        cranium = ct_cranium(hu, coarse.pixel_mm)
        box = head_box(cranium, tissue, coarse.spacing)
        head = boxed_head(coarse, box, _head_mask(hu[box], cranium[box], coarse.pixel_mm))
    brain = cranium if cranium.any() else head.interior()
    # Smoothing must take out noise and rounding, but not smear a thin mantle of brain between fluid and bone.
    leeway = max(limit.EDGE_HU, 2 * noise_of(head.voxels, brain))
    smoothed = head.smoothed_voxels.clip(head.voxels - leeway, head.voxels + leeway)
    level = brain_hu(smoothed - np.float32(stored.zero), brain, head.pixel_mm)
    if head.stripped and not within(level, limit.WINDOWED_BRAIN_HU):  # no skull speaks for a brain: a water phantom
        cranium = np.zeros_like(cranium)
    return head, cranium, level


def standard_hu(hu: np.ndarray, level: float, ceiling: float) -> np.ndarray:
    """A copy of `hu` for fixed thresholds: brain is moved from its `level` to 33, and what a window cut off at its
    `ceiling` is bone again."""
    moved = hu - np.float32(level - BRAIN_HU)
    if ceiling < 1000:
        moved[hu >= ceiling] = 1000
    return moved


def shows_fat(hu: np.ndarray) -> bool:
    """False for a CT that was saved with a window, in which fat reads as air. Blurred edges fill both bands alike."""
    fat, edges = (np.mean(np.abs(hu - centre) < 50) for centre in (limit.FAT_HU, limit.TISSUE_HU))
    return bool(fat - 1.5 * edges > limit.LEAST_FAT)


def _is_false_air(hu: float, stored: CTValues) -> bool:
    """A head that was cropped tightly has clipped bone in its corners, and a drawn one has brain there."""
    return hu > -900 and hu != stored.ceiling and abs(hu - stored.soft_tissue) > 1


def _is_bare_brain(tissue: np.ndarray) -> bool:
    """Whether these values of all `tissue` include neither a skull nor fat."""
    return bool(
        np.count_nonzero(tissue > limit.BONE_HU) < limit.LEAST_SKULL * tissue.size
        and np.count_nonzero(tissue > limit.SOFT_HU[0]) > limit.LEAST_SOFT_IF_STRIPPED * tissue.size
    )


def _head_mask(hu: np.ndarray, cranium: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The head round the `cranium` in a coarse CT in `hu`, whose pixels measure `pixel_mm`."""

    def pixels(mm: float) -> int:
        return round(mm / pixel_mm)

    has_fat, reach = shows_fat(hu), pixels(limit.HOLDER_HALF_THICKNESS_MM)
    tissue, dense = hu > limit.TISSUE_HU, hu > limit.SOFT_HU[1]
    if cranium.any():  # only then are the values sure. Between air and fat, a body has thin edges and nothing broad.
        cloth = within(hu, limit.CLOTH_HU)
        tissue &= ~spread(erode(cloth, 1), cloth, 2)  # an opening would leave its corners
    thick = opened(tissue, reach)
    # A table or a pad can be thick too, but it holds no soft tissue, or is not joined to the head.
    soft = opened(within(hu, limit.SOFT_HU), 1) & thick
    seeds = main_parts(soft, 0.25) | (cranium & thick) if cranium.any() else main_parts(thick, 0.25)
    core = spread(_through_slices(seeds, thick), thick, pixels(30))
    if not core.any():
        return core
    # Where an ear presses on the holder, both are in the core. Follow the holder's dense shell in from outside.
    face = _in_front_of(core)
    shell = dense & ~opened(dense, reach) & ~face
    holder = dilate(spread(shell & ~dilate(solid(core, 2 * reach), reach), shell, pixels(40)), 1)
    # Ears and the nose are thin, but joined to the head.
    body = spread(core & ~holder, tissue & ~holder, reach + 1)
    body |= spread(body, body | (dilate(tissue, reach) & face), pixels(70)) & tissue
    if has_fat:
        body &= ~_bare_objects(body, tissue, dense, cranium, pixels(limit.SKIN_GAP_MM))
    else:  # the muscles of the face and neck float apart
        body |= tissue & ~holder & dilate(core.max(axis=0, keepdims=True), pixels(12))
    # Bone is never bare, which keeps the scalp of a CT without fat too.
    body |= cranium | dilate(body & (hu > limit.BONE_HU), pixels(limit.THINNEST_SCALP_MM))
    return solid(body, pixels(limit.SKIN_GAP_MM * (1 if has_fat else 2)))


def _bare_objects(body: np.ndarray, tissue: np.ndarray, dense: np.ndarray, cranium: np.ndarray, gap: int) -> np.ndarray:
    """What is `dense` in the `body` but lies open to the air, as bone never does: a frame, a pad or a mask.

    Air that is reached only through a `gap` of this half-width, in pixels, is that of the nose or the ears.
    """
    dense = dense & body
    bare = dense & dilate(~tissue & ~erode(dilate(body, gap), gap), 2)
    slices = reached(bare, 0)
    labels, count = ndimage.label(dense[slices], IN_PLANE)
    outline = dense[slices] & ~erode(dense[slices], 1)
    exposed, whole = (np.bincount(labels[part], minlength=count + 1) for part in (outline & bare[slices], outline))
    is_bare = exposed > limit.MOST_BARE_BONE * whole
    # The skin over the vault and the nose can be thinner than a pixel. But the one holds brain, and the other is thin.
    is_bare[labels[_through_slices(dense & dilate(cranium, 1), dense)[slices]]] = False
    is_bare &= np.bincount(labels[erode(dense[slices], 1)], minlength=count + 1) > 0
    objects = np.zeros_like(body)
    objects[slices] = is_bare[labels]
    return dilate(objects, 1)


def _through_slices(seeds: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Carry `seeds` straight up and down, in place, to reach the slices that are all bone."""
    for way in (slice(None), slice(None, None, -1)):
        for (before, after), allowed in zip(pairwise(seeds[way]), inside[way][1:], strict=True):
            after |= before & allowed
    return seeds


def _in_front_of(core: np.ndarray) -> np.ndarray:
    """The (row, column) region of the face, where no holder is."""
    rows, columns = reached(core, 1), reached(core, 2)
    region = np.zeros(core.shape[1:], bool)
    margin = len(columns) // 16
    region[: rows[len(rows) // 2], columns[margin] : columns[-1 - margin]] = True
    return region
