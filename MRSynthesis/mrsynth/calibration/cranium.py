"""Find the cranium within whatever else was scanned, and the box around it that can hold a head.

Arrays are coarse axial views: superior, posterior, left. Spacings are in mm.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import (
    IN_PLANE,
    dilate,
    erode,
    erode_from_edges,
    local_mean,
    main_parts,
    reached,
    solid,
    within,
)


def ct_cranium(hu: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The inside of the skull in a CT. It is empty if the scan shows no skull with a brain in it.

    The largest patch of soft tissue that is well lined with bone is followed up and down, so one sound slice is enough.
    """
    depth = max(1, round(limit.BRIDGE_MM / pixel_mm))
    # Closing mends the holes that noise leaves.
    core = erode(dilate(within(local_mean(hu), limit.CAVITY_HU), 1), depth + 1)
    labels, count = ndimage.label(core, IN_PLANE)
    outline = core & ~erode_from_edges(solid(core, 0), 1)  # the outer one: a limb has its bone in the middle
    parts, lined = labels[outline], dilate(hu > limit.BONE_HU, depth + 3)[outline]
    lining = np.bincount(parts, lined, count + 1) / np.bincount(parts, minlength=count + 1).clip(1)
    areas = np.bincount(labels[core], minlength=count + 1)
    lining[lining < limit.LEAST_LINING] = 0
    enclosed = areas * lining**2
    cranium, best = np.zeros_like(core), enclosed.argmax()
    start = int((labels == best).any(axis=(1, 2)).argmax())
    if enclosed[best] <= limit.LEAST_ENCLOSURE * np.count_nonzero(hu[start] > limit.TISSUE_HU):
        return cranium
    cranium[start] = labels[start] == best
    for step, end in ((1, len(hu)), (-1, -1)):
        last = cranium[start]
        for index in range(start + step, end, step):
            shared = np.bincount(labels[index][last], minlength=count + 1)
            # Going down, a patch that is much larger than the last one is brain only within a whole skull.
            may_widen = (lining > limit.WHOLE_LINING) | (step > 0)
            needed = np.where(may_widen, areas.clip(max=np.count_nonzero(last)), areas)
            follows = (lining > 0) & (shared > limit.LEAST_OVERLAP * needed)
            # Above the brain lies only scalp, so a spoiled slice is passed over. Below it lie muscles.
            if follows.any():
                last = cranium[index] = follows[labels[index]]
            elif step < 0 and np.count_nonzero(last) < limit.LEAST_OVERLAP * areas[best]:
                break
    return dilate(cranium, depth + 1)


def mr_cranium(body: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Roughly the upper brain in the mask of an MR's `body`: the highest part that is thicker than an arm."""
    thick = erode_from_edges(body, round(limit.ARM_RADIUS_MM / spacing[1]))
    if not thick.any():
        return thick
    top = reached(thick, 0)[-1]
    thick[: max(0, top - round(70 / spacing[0]))] = False
    return dilate(main_parts(thick), round((limit.ARM_RADIUS_MM - 15) / spacing[1]))


def head_box(cranium: np.ndarray, body: np.ndarray, spacing: tuple[float, ...]) -> tuple[slice, ...]:
    """The part of the grid that holds the head around this `cranium`: no trunk, and little of raised arms.

    It reaches up to the air above the `body`, so a cranium that was found only in part costs no brain.
    """
    if not cranium.any():
        return (slice(0, None),) * 3
    slices, rows, columns = (reached(cranium, axis) for axis in range(3))
    (bottom, top), (front, back), (right, left) = (
        found[[0, -1]] * mm for found, mm in zip((slices, rows, columns), spacing, strict=True)
    )
    scalp = limit.BRAIN_TO_SKIN_MM[1]
    covered = np.count_nonzero(body[:, cranium[slices[-1]]], axis=1)
    skin = next((index for index in range(slices[-1], len(body)) if not covered[index]), len(body)) * spacing[0]
    # A scan may show only a little of the cranium, so the box is never smaller than an adult's head.
    width = max(left - right, limit.CRANIUM_WIDTH_MM)
    scale = width / limit.CRANIUM_WIDTH_MM
    # Where much is missing of that width, the cranium's centre is not the head's.
    half_width = width / 2 + 1.5 * scalp * scale + max(0, width - scalp - (left - right)) / 2
    row, column = (front + back) / 2, (right + left) / 2
    spans = (
        (
            min(top + scalp - limit.HEAD_HEIGHT_MM * scale, bottom - 3 * scalp),
            max(top + 2 * scalp * scale, skin + scalp),
        ),
        (row - limit.HEAD_REACH_MM[0] * scale, row + limit.HEAD_REACH_MM[1] * scale),
        (column - half_width, column + half_width),
    )
    return tuple(
        slice(max(0, int(low / mm)), int(high / mm) + 2) for (low, high), mm in zip(spans, spacing, strict=True)
    )


def boxed_head(coarse: Head, box: tuple[slice, ...], body: np.ndarray) -> Head:
    """`coarse` with the head as its mask, given the mask of the `body` within its `head_box`."""
    mask = np.zeros_like(coarse.mask)
    cut = bool(box[0].start and body[0].any())
    if body.shape[2] < mask.shape[2]:
        trunk = _shoulder_level(body, coarse.spacing[0])
        body = without_arms(body)
        body[:trunk], cut = False, cut or trunk > 0
    mask[box] = body
    head = replace(coarse, cut=cut).with_mask(mask)
    sides = [side for side in (box[2].start, box[2].start + body.shape[2] - 1) if 0 < side < mask.shape[2] - 1]
    cut_mm2 = mask[:, :, sides][head.depths < limit.CRANIUM_HEIGHT_MM].sum() * head.spacing[0] * head.spacing[1]
    return replace(head, trimmed=bool(cut_mm2 > limit.EAR_MM2))


def _shoulder_level(body: np.ndarray, step_mm: float) -> int:
    """How many of the lowest slices of the `body` in a `head_box` are trunk, which fills the box from side to side."""
    heights = np.flatnonzero(body[:, :, body.shape[2] // 2].any(axis=1))
    if not heights.size:
        return 0
    across = np.flatnonzero(np.all(body.any(axis=1), axis=1))
    return int(max(across[(heights[-1] - across) * step_mm > limit.HIGHEST_SHOULDERS_MM] + 1, default=0))


def without_arms(body: np.ndarray) -> np.ndarray:
    """The mask of the `body` in a `head_box`, less what reaches in from its sides and does not get near its middle."""
    if not body[:, :, [0, -1]].any():
        return body
    labels, count = ndimage.label(body, IN_PLANE)
    kept, quarter = np.ones(count + 1, bool), body.shape[2] // 4
    kept[labels[:, :, [0, -1]]] = False
    kept[labels[:, :, quarter : body.shape[2] - quarter]] = True
    return body & kept[labels]
