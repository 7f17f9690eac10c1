"""A head on a coarse grid, and the measures of its shape."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.morphology import erode, local_mean, main_parts, solid
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.axial import AxialView

SAMPLED_SLICES = 24


@dataclass(frozen=True)
class Head:
    """The head on every `strides`-th voxel of an axial view, starting from voxel `starts`."""

    mask: np.ndarray
    voxels: np.ndarray  # float32, on the grid of `mask`
    starts: tuple[int, ...]
    strides: tuple[int, ...]
    spacing: tuple[float, ...]  # mm
    stripped: bool = False  # the skull was removed, so `mask` is the brain
    cut: bool = False  # the body goes on below `mask`
    trimmed: bool = False  # and beside it, at the height of the brain

    @classmethod
    def unknown(cls, view: AxialView) -> "Head":
        """The coarse grid of a `view`, with an empty mask."""
        # Equal steps along rows and columns, and enough of them even if the header's voxel size is absurd.
        coarse_mm = max(min(limit.COARSE_MM, view.voxels.shape[2] * view.spacing[2] / 64), *view.spacing[1:])
        strides = tuple(max(1, round(coarse_mm / mm)) for mm in view.spacing)
        # A slice step that is far too small must not hide the shape that gives it away.
        strides = (min(strides[0], max(1, len(view.voxels) // SAMPLED_SLICES)), *strides[1:])
        starts = tuple((size - 1) % stride // 2 for size, stride in zip(view.voxels.shape, strides, strict=True))
        sampled = view.voxels[tuple(slice(start, None, stride) for start, stride in zip(starts, strides, strict=True))]
        spacing = tuple(mm * stride for mm, stride in zip(view.spacing, strides, strict=True))
        return cls(np.zeros(sampled.shape, bool), np.array(sampled, np.float32, order="C"), starts, strides, spacing)

    def with_mask(self, mask: np.ndarray) -> "Head":
        """The same grid with this `mask`, which must not be empty."""
        if not mask.any():
            raise MRSynthError("The scan shows no head. Check that it is the right series.")
        return replace(self, mask=mask)

    def with_stripped_brain(self, tissue: np.ndarray) -> "Head":
        """The same grid with the brain as its mask, given the `tissue` that stripping left."""
        return replace(self, stripped=True).with_mask(main_parts(solid(tissue, 1), 0.02))

    @property
    def pixel_mm(self) -> float:
        """The in-plane spacing for morphology, kept sane even if the header's is not."""
        return float(np.clip(max(self.spacing[1:]), 1.0, 5.0))

    @cached_property
    def areas(self) -> np.ndarray:
        """Of the mask in each slice, in square mm."""
        return np.count_nonzero(self.mask, axis=(1, 2)) * self.spacing[1] * self.spacing[2]

    @cached_property
    def depths(self) -> np.ndarray:
        """How far each slice lies below the head's highest, in mm."""
        return (np.flatnonzero(self.areas)[-1] - np.arange(len(self.mask))) * self.spacing[0]

    @property
    def height_mm(self) -> float:
        return float(np.count_nonzero(self.areas) * self.spacing[0])

    @property
    def is_short(self) -> bool:
        """Whether there are so few slices that they may miss most of the brain."""
        return self.height_mm < limit.SHORT_MM

    @property
    def size_mm(self) -> float:
        """The diameter of a circle as large as the cranium's largest slice."""
        return float(2 * np.sqrt(self.areas[self.depths <= limit.CRANIUM_HEIGHT_MM].max() / np.pi))

    def wide_slices(self) -> np.ndarray:
        """The indices of up to `SAMPLED_SLICES` slices across the wide part of the cranium, from below."""
        areas = self.areas * (self.depths <= limit.CRANIUM_HEIGHT_MM)
        wide = np.flatnonzero(areas >= 0.7 * areas.max())
        return wide[:: -(-len(wide) // SAMPLED_SLICES)]

    def upper_slices(self) -> np.ndarray:
        """The upper half of `wide_slices`, which holds little but brain, skull and scalp."""
        wide = self.wide_slices()
        return wide[len(wide) // 2 :]

    def deep(self, slices: np.ndarray) -> np.ndarray:
        """What lies beneath the skull in these `slices`; all of the head in them if it is too small for that."""
        depth_mm = self.size_mm / (20 if self.stripped else 8)
        deep = erode(self.mask[slices], min(round(depth_mm / self.spacing[1]), 32))
        return deep if deep.any() else self.mask[slices]

    @cached_property
    def smoothed_voxels(self) -> np.ndarray:
        """`voxels` with a third of their noise, which in thin or sharp CT exceeds all contrast in the brain."""
        return local_mean(self.voxels)

    def interior(self, depth_mm: float = limit.INTERIOR_DEPTH_MM) -> np.ndarray:
        """What lies well inside the skin, which is mostly brain; all of the head if it is too small for that."""
        deep = erode(self.mask, round(depth_mm / max(self.spacing[1], 0.5)))
        return deep if deep.any() else self.mask

    def positions(self, axis: int) -> np.ndarray:
        """Where the coarse voxels lie along `axis`, in indices of the axial view."""
        return self.starts[axis] + self.strides[axis] * np.arange(self.mask.shape[axis])

    def fine_mask(self, shape: tuple[int, ...], other: np.ndarray | None = None) -> np.ndarray:
        """The mask, or an `other` array on its grid, on the axial view's own grid, which has this `shape`."""
        mask = self.mask if other is None else other
        for axis in (2, 1, 0):
            nearest = np.rint((np.arange(shape[axis]) - self.starts[axis]) / self.strides[axis]).astype(int)
            mask = mask.take(nearest, axis, mode="clip")
        return mask


def step_ratio(head: Head) -> float | None:
    """How high the dome of the `head` is against that of a ball as wide: near 1 if the slice step is right.

    None if the scan does not show the dome from near its top to its widest slice.
    """
    ratio = _dome_ratio(head, head.areas)
    if ratio and ratio > limit.USUAL_STEP_RATIO[1]:  # a sunken side makes it seem high too, but leaves its length
        lengths = np.count_nonzero(head.mask.any(axis=2), axis=1)
        return min(ratio, _dome_ratio(head, head.areas.max() * (lengths / lengths.max()) ** 2) or ratio)
    return ratio


def _dome_ratio(head: Head, sections: np.ndarray) -> float | None:
    """The same, given each slice's area in square mm."""
    shown = np.flatnonzero(sections)
    # From the top, and across any empty slices. The highest slice may be only partly scanned.
    areas = np.interp(np.arange(shown[-1] - 1, shown[0] - 1, -1), shown, sections[shown])
    if len(areas) < limit.LEAST_DOME_SLICES:
        return None
    # Below the head's widest slice it narrows, and what widens again is not the cranium.
    widest = np.maximum.accumulate(areas)
    narrower = np.flatnonzero((areas < 0.9 * widest) & (widest > 0.6 * np.pi * (head.size_mm / 2) ** 2))
    areas = areas[: narrower[0]] if narrower.size else areas
    shares = np.maximum.accumulate(areas) / areas.max()
    start = max(shares[0], 0.25)
    first, last = np.interp([start, limit.DOME_AREA], shares, np.arange(len(shares)))
    if start > 0.6 or len(areas) - last < 0.5 * (last - first):
        return None
    ball = np.sqrt(areas.max() / np.pi) * (np.sqrt(1 - start) - np.sqrt(1 - limit.DOME_AREA))
    return float((last - first) * head.spacing[0] / ball)
