"""What a head's own shape says about the orientation and the slice step in its header.

Axes are those of the axial view: superior, posterior, left.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from mrsynth.calibration import Calibration
from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.head import Head, step_ratio
from mrsynth.calibration.morphology import opened, reached, within
from mrsynth.core.contrasts import CT
from mrsynth.core.notices import Notice, Severity

ADVICE = "Check the orientation in the header, which is lost when a bare array is saved."
ONE_SIDE = Notice("one-side", "The scan shows only one side of the head. The model was trained on both together.")


def geometry_notice(scan: Calibration) -> Notice | None:
    """At most one, since a cut and each fault of the header also upset the later measures."""
    ends, posture = _end_sections(scan.head), _Posture.of(scan)
    cut = ends > limit.OPEN_END
    if posture and (swapped := posture.swapped_axes(cut)):
        return swapped
    length, width = (len(reached(scan.head.mask, axis)) * scan.head.spacing[axis] for axis in (1, 2))
    if cut[2].any() and ends[2].min() < limit.OPEN_END * ends[2].max() and width < limit.NARROWEST_HEAD * length:
        return ONE_SIDE
    step = None if cut[1:].any() else _slice_step(scan)
    return step or (posture.turned_over() if posture else None)


def _end_sections(head: Head) -> np.ndarray:
    """For each axis, the head's section just within its first and its last end, as a share of the widest one."""
    mask = head.mask[head.depths < limit.ABOVE_NECK_MM]
    ends = []
    for others, mm in zip(((1, 2), (0, 2), (0, 1)), head.spacing, strict=True):
        sections = np.trim_zeros(np.count_nonzero(mask, axis=others))
        inward = min(int(limit.OPEN_END_DEPTH_MM / max(mm, head.pixel_mm)), len(sections) // 10)
        ends.append(sections[[inward, -1 - inward]] / sections.max())
    return np.array(ends)


def _slice_step(scan: Calibration) -> Notice | None:
    step, ratio = scan.view.spacing[0], step_ratio(scan.head)
    if not ratio or within(ratio, limit.USUAL_STEP_RATIO):
        return None
    return Notice(
        "slice-step",
        f"The header puts the slices {step:.3g} mm apart, but the shape of the head suggests about "
        f"{step / ratio:.2g} mm. Check the voxel size in the header.",
        Severity.WARNING if within(ratio, limit.ABSURD_STEP_RATIO) else Severity.FAULT,
    )


class _Posture:
    """A head on a very coarse grid, with where it is `solid`: neither air nor bone."""

    def __init__(self, head: Head, mask: np.ndarray, solid: np.ndarray, spacing: np.ndarray) -> None:
        self.head, self.mask, self.solid, self.spacing = head, mask, solid, spacing
        self.shade = ndimage.uniform_filter(solid + mask * np.float32(0.5), 2)

    @classmethod
    def of(cls, scan: Calibration) -> "_Posture | None":
        """None if the `scan` shows too little of the head to tell."""
        head = scan.head
        strides = [max(1, round(limit.POSTURE_MM / mm)) for mm in head.spacing]
        sparse, spacing = tuple(slice(None, None, stride) for stride in strides), np.multiply(head.spacing, strides)
        mask = head.mask[sparse]
        if head.cut:
            mask = mask & (head.depths[sparse[0]] < limit.ABOVE_NECK_MM)[:, None, None]
        if mask.all() or not mask.any():
            return None
        box = ndimage.find_objects(mask.view(np.uint8))[0]
        if not within(spacing * [side.stop - side.start for side in box], limit.POSTURE_EXTENT_MM).all():
            return None
        box = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in box)
        mask, values = mask[box], scan.standard_voxels[sparse][box]
        if scan.modality is CT:
            return cls(head, mask, mask & within(values, limit.SOLID_HU), spacing)
        dark = mask & (values <= limit.SOLID_MR)
        fluid = opened(dark, round(limit.WIDEST_SINUS_MM / 2 / spacing[1]))
        return cls(head, mask, mask & (~dark | fluid), spacing)

    def swapped_axes(self, cut: np.ndarray) -> Notice | None:
        """Whether the head is its own mirror image along another axis than from left to right."""
        asymmetry = [_asymmetry(self.shade, axis) for axis in range(3)]
        axis = int(np.argmin(asymmetry[:2]))
        least, odd = asymmetry[axis], max(limit.LEAST_ASYMMETRY, limit.ODD_ASYMMETRY * asymmetry[axis])
        # A scan is cut at the neck. Cut at a side, it is half a head, unless it is plainly symmetric and has no neck.
        is_half = cut[2].any() and (cut[0].any() or least > limit.PLAIN_SYMMETRY * asymmetry[1 - axis])
        if asymmetry[2] <= odd or cut[axis].any() or is_half:
            return None
        leaning = (_asymmetry(self._turned(*angles), 2) for angles in product(limit.LEANING_DEGREES, repeat=2))
        if any(one <= max(least, limit.LEAST_ASYMMETRY) for one in leaning):
            return None
        seen = ("top to bottom", "front to back")[axis]
        text = f"The head is symmetric from what the header calls {seen}, and not from left to right. {ADVICE}"
        is_plain = asymmetry[2] > limit.IMPOSSIBLE_ASYMMETRY * least
        return Notice("orientation", text, Severity.FAULT if is_plain else Severity.WARNING)

    def turned_over(self) -> Notice | None:
        """Whether the head stands on its end, or its skull base and sinuses do not lie below and in front."""
        bottom, top = self.head.areas[self.head.areas > 0][[0, -1]] / self.head.areas.max()
        height, length = (len(reached(self.mask, axis)) * self.spacing[axis] for axis in (0, 1))
        if max(bottom, top) < limit.CLOSED_END and height > limit.ON_END * length and not self.head.cut:
            return Notice("orientation", f"The slices that the header calls axial seem to be coronal. {ADVICE}")
        deep = ndimage.distance_transform_edt(self.mask, self.spacing) > limit.BELOW_SKULL_MM
        if self.head.stripped or np.count_nonzero(deep) < 2:
            return None
        positions = np.argwhere(deep) * self.spacing
        positions -= positions.mean(axis=0)
        upward, backward, _ = ~self.solid[deep] @ positions / len(positions) / positions.std()
        # After surgery, air rises to the top of a head too, but that still narrows upward.
        if upward > limit.MOST_UPWARD and top > bottom:
            return Notice("orientation", f"The head seems to be upside down. {ADVICE}")
        if backward > limit.MOST_BACKWARD:
            return Notice("orientation", f"The head seems to be back to front. {ADVICE}")
        return None

    def _turned(self, roll: float, yaw: float) -> np.ndarray:
        """The shade, turned by these degrees about its centre of mass, which comes to lie in the middle."""
        (cos_roll, cos_yaw), (sin_roll, sin_yaw) = np.cos(np.radians([roll, yaw])), np.sin(np.radians([roll, yaw]))
        rolled = np.array([[cos_roll, 0, sin_roll], [0, 1, 0], [-sin_roll, 0, cos_roll]])
        yawed = np.array([[1, 0, 0], [0, cos_yaw, sin_yaw], [0, -sin_yaw, cos_yaw]])
        matrix = rolled @ yawed * self.spacing / self.spacing[:, None]
        offset = ndimage.center_of_mass(self.shade) - matrix @ (np.array(self.shade.shape) - 1) / 2
        # Beyond the scan nothing is known, so the ends of a slab that lies askew do not count against the head.
        return ndimage.affine_transform(self.shade, matrix, offset, order=1, mode="nearest")


def _asymmetry(shade: np.ndarray, axis: int) -> float:
    """The least share of `shade` that differs from its mirror image, over mirrors near the middle of the `axis`."""
    padded = np.pad(np.moveaxis(shade, axis, 0), ((2, 2), (0, 0), (0, 0)))
    differences = (np.abs(padded - np.roll(padded[::-1], shift, 0)).sum() for shift in range(-3, 4))
    return float(min(differences) / shade.sum())
