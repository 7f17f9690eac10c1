"""Find the cranium within whatever else was scanned, and the box around it that can hold a head.

Arrays are coarse axial views: superior, posterior, left. Spacings are in mm.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import IN_PLANE, grow, local_mean, main_parts, shrink, shrink_from_edges

HEAD_HEIGHT_MM = 240.0  # from the vertex to below the chin
HEAD_WIDTH_MM = 260.0  # ears, hair and cushions included
HIGHEST_SHOULDERS_MM = 170.0  # below the vertex
CAVITY_HU = (-15, 75)
SKULL_HU = 110
CORE_DEPTH_MM = 4.0
LEAST_LINING = 0.5  # the share of a cavity's outline that is bone; a craniectomy leaves more
ARM_RADIUS_MM = 50.0
SCALP_MM = 20.0  # from the brain to the skin, at most


def ct_cranium(hu: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The inside of the skull in a CT: the largest body of soft tissue that is lined with bone. It may be empty."""
    calm, depth = local_mean(hu), max(1, round(CORE_DEPTH_MM / pixel_mm))
    core = shrink((calm > CAVITY_HU[0]) & (calm < CAVITY_HU[1]), depth)
    labels, count = ndimage.label(core, IN_PLANE)
    outline = core & ~shrink(core, 1)
    parts, lined = labels[outline], grow(hu > SKULL_HU, depth + 3)[outline]
    enclosed = np.bincount(parts, lined, count + 1) > LEAST_LINING * np.bincount(parts, minlength=count + 1)
    core[core] = enclosed[labels[core]]
    return grow(main_parts(core), depth + 1)


def mr_cranium(body: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Roughly the upper brain in the mask of an MR's `body`: the highest part that is thicker than an arm."""
    thick = shrink_from_edges(body, round(ARM_RADIUS_MM / spacing[1]))
    if not thick.any():
        return thick
    top = np.flatnonzero(thick.any(axis=(1, 2)))[-1]
    thick[: max(0, top - round(70 / spacing[0]))] = False
    return grow(main_parts(thick), round((ARM_RADIUS_MM - 15) / spacing[1]))


def head_box(cranium: np.ndarray, spacing: tuple[float, ...]) -> tuple[slice, ...]:
    """The part of the grid that holds the head around this `cranium`: no trunk, and little of raised arms."""
    if not cranium.any():
        return (slice(0, None),) * 3
    (bottom, top), (front, back), (right, left) = (
        np.flatnonzero(cranium.any(axis=others))[[0, -1]] * mm
        for others, mm in zip(((1, 2), (0, 2), (0, 1)), spacing, strict=True)
    )
    # A scan may show only a little of the cranium, so the box is never smaller than an adult's head.
    scale = max(1.0, (left - right) / 140)
    row, column = (front + back) / 2, (right + left) / 2
    half_width = (70 + SCALP_MM) * scale + (30 if left - right < 90 else 0)
    spans = (
        (min(top + SCALP_MM - HEAD_HEIGHT_MM * scale, bottom - 60), top + 2 * SCALP_MM * scale),
        (row - 190 * scale, row + 150 * scale),
        (column - half_width - 10, column + half_width + 10),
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
    return replace(coarse, cut=cut).with_mask(mask)


def _shoulder_level(body: np.ndarray, step_mm: float) -> int:
    """How many of the lowest slices of the `body` in a `head_box` are trunk, which fills the box from side to side."""
    heights = np.flatnonzero(body[:, :, body.shape[2] // 2].any(axis=1))
    if not heights.size:
        return 0
    across = np.flatnonzero(np.all(body.any(axis=1), axis=1))
    return int(max(across[(heights[-1] - across) * step_mm > HIGHEST_SHOULDERS_MM] + 1, default=0))


def without_arms(body: np.ndarray) -> np.ndarray:
    """The mask of the `body` in a `head_box`, less what reaches in from its sides and does not get near its middle."""
    if not body[:, :, [0, -1]].any():
        return body
    labels, count = ndimage.label(body, IN_PLANE)
    kept, quarter = np.ones(count + 1, bool), body.shape[2] // 4
    kept[labels[:, :, [0, -1]]] = False
    kept[labels[:, :, quarter : body.shape[2] - quarter]] = True
    return body & kept[labels]
