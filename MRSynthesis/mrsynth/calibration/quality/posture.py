"""What a head's own shape says about the orientation in its header."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mrsynth.calibration import Calibration
from mrsynth.core.contrasts import CT

GRID_MM = 6.0
BELOW_SKULL_MM = 18.0
ABOVE_NECK_MM = 170.0
LEAST_EXTENT_MM, GREATEST_EXTENT_MM = 80.0, 400.0
CLOSED_END = 0.4  # of the widest slice's area
ON_END = 1.2  # height over length


@dataclass(frozen=True)
class Posture:
    """Each array has one number for each axis of the axial view: superior, posterior, left."""

    # How unlike its mirror image along the axis the head is. It should be least from left to right.
    asymmetry: np.ndarray
    # Where the air and bone deep in the head lie, from its centre; longer the more of them there is. They are the skull
    # base and the sinuses, so this should point down and forward.
    skull_base: np.ndarray
    on_end: bool  # it is closed at the top and at the bottom, and higher than it is long


def posture_of(scan: Calibration) -> Posture | None:
    """None if the `scan` shows too little of the head to tell."""
    head = scan.head
    strides = [max(1, round(GRID_MM / mm)) for mm in head.spacing]
    sparse, spacing = tuple(slice(None, None, stride) for stride in strides), np.multiply(head.spacing, strides)
    mask = head.mask[sparse]
    if head.cut:
        mask = mask & (head.depths[sparse[0]] < ABOVE_NECK_MM)[:, None, None]
    if mask.all() or not mask.any():
        return None
    box = ndimage.find_objects(mask.view(np.uint8))[0]
    extents = [(side.stop - side.start) * mm for side, mm in zip(box, spacing, strict=True)]
    if not LEAST_EXTENT_MM <= min(extents) <= max(extents) <= GREATEST_EXTENT_MM:
        return None
    box = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in box)
    mask, values = mask[box], scan.standard_voxels[sparse][box]
    solid = mask & ((values > -50) & (values < 150) if scan.modality is CT else values > 0.4)
    shade = ndimage.uniform_filter(solid + mask * np.float32(0.5), 2)
    asymmetry = np.array([_asymmetry(shade, axis) for axis in range(3)])
    ends = head.areas[head.areas > 0][[0, -1]]
    on_end = bool(ends.max() < CLOSED_END * head.areas.max() and extents[0] > ON_END * extents[1] and not head.cut)
    deep = ndimage.distance_transform_edt(mask, spacing) > BELOW_SKULL_MM
    if head.stripped or np.count_nonzero(deep) < 2:
        return Posture(asymmetry, np.zeros(3), on_end)
    positions = np.argwhere(deep) * spacing
    positions -= positions.mean(axis=0)
    return Posture(asymmetry, ~solid[deep] @ positions / len(positions) / positions.std(), on_end)


def _asymmetry(shade: np.ndarray, axis: int) -> float:
    """The least share of `shade` that differs from its mirror image, over mirrors near the middle of the `axis`."""
    padded = np.pad(np.moveaxis(shade, axis, 0), ((2, 2), (0, 0), (0, 0)))
    differences = (np.abs(padded - np.roll(padded[::-1], shift, 0)).sum() for shift in range(-3, 4))
    return float(min(differences) / shade.sum())
