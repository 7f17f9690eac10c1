"""The model's slice grid: there from an axial view, and back.

The grid shares the view's axes, so resampling is one small matrix per axis. That is both sharper and
faster than general interpolation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import dilate
from mrsynth.core.errors import MRSynthError
from mrsynth.core.scales import Window
from mrsynth.core.threads import by_chunks, chunks
from mrsynth.models.description import Preprocessing
from mrsynth.volumes.axial import AxialView

MARGIN_MM = 6.0
MAX_SIDE = 2048  # pixels
BAND = 24  # rows of a resampling matrix at a time

Band = tuple[slice, slice, np.ndarray]  # rows and columns of such a matrix, and its weights there


@dataclass(frozen=True)
class SliceGrid:
    view: AxialView
    head: Head
    positions: tuple[np.ndarray, ...]  # of the grid's slices, rows and columns, in indices of the view
    spacing: tuple[float, float, float]  # mm
    settings: Preprocessing

    @classmethod
    def around(
        cls, view: AxialView, head: Head, settings: Preprocessing, *, multiple: int = 0, least_side: int = 0
    ) -> "SliceGrid":
        """A grid centred on the head. Its sides hold all of the head and are multiples of `multiple`;
        without that, they are `settings.size`, as training needs."""
        # Two samples to a slab lose nothing of what averaging has left.
        step_mm = max(view.spacing[0], settings.slab_mm / 2)
        first, last = _head_span(head, 0, view.voxels.shape[0])
        stride = step_mm / view.spacing[0]
        positions = [_centred(first, last, ceil((last - first) / stride - 1e-6) + 1, stride)]
        for axis in (1, 2):
            first, last = _head_span(head, axis, view.voxels.shape[axis])
            side = settings.size
            if multiple:
                needed = ((last - first) * view.spacing[axis] + 2 * MARGIN_MM) / settings.pixel_mm
                side = ceil(max(needed, least_side) / multiple) * multiple
            if side > MAX_SIDE:
                raise MRSynthError(
                    f"The head is over {MAX_SIDE * settings.pixel_mm:.0f} mm wide: check the voxel size."
                )
            positions.append(_centred(first, last, side, settings.pixel_mm / view.spacing[axis]))
        return cls(view, head, tuple(positions), (step_mm, settings.pixel_mm, settings.pixel_mm), settings)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(along) for along in self.positions)

    @property
    def neighbour_step(self) -> int:
        """How many of the grid's slices lie between a slice and the neighbour that the network sees."""
        return max(1, round(self.settings.slab_mm / self.spacing[0]))

    def head_weight(self) -> np.ndarray:
        """1 in the head, falling to 0 just outside the skin."""
        mask = dilate(self.head.mask, 1)
        if self.head.stripped and self.head.strides[0] > 1:
            # The cortex reaches the mask's edge, so the fall between two coarse slices must lie beyond it.
            mask = ndimage.maximum_filter1d(mask, 3, axis=0)
        weight = self.from_coarse(mask)
        weight[:, ~self._covered(1)] = weight[:, :, ~self._covered(2)] = 0
        return weight

    def from_coarse(self, values: np.ndarray) -> np.ndarray:
        """Values on the head's coarse grid, on this one."""
        slices, rows, columns = (
            _weights(self.head.positions(axis), self.positions[axis], self.head.strides[axis], _tent)
            for axis in range(3)
        )
        down, along, values = _bands(rows), _bands(columns), values.astype(np.float32, copy=False)
        result = np.empty(self.shape, np.float32)
        return by_chunks(lambda chunk: _resampled_planes(down, along, _mix_slices(slices[chunk], values)), result)

    def resampled(self, window: Window, voxels: np.ndarray) -> np.ndarray:
        """The view's `voxels`, or others on its grid, on this grid and as levels, which may pass -1 and 1 by noise."""
        rows, columns = self._reach(1), self._reach(2)
        down, along = (
            _bands(_weights(np.arange(reach.start, reach.stop), self.positions[axis], self._blur(axis), _lanczos))
            for axis, reach in ((1, rows), (2, columns))
        )
        slab = max(1.0, self.settings.slab_mm / self.view.spacing[0])
        # Clip first, or bone bleeds into the brain beside it; but leave room for the noise that averaging removes.
        limit = min((slab * self._blur(1) * self._blur(2)) ** 0.5, 2.0)

        def in_plane(chunk: slice) -> np.ndarray:
            planes = (np.ascontiguousarray(plane[rows, columns], np.float32) for plane in voxels[chunk])
            return np.stack([_resampled_planes(down, along, window.to_levels(plane, limit)) for plane in planes])

        planes = by_chunks(in_plane, np.empty((len(voxels), *self.shape[1:]), np.float32))
        slabs = _slab_weights(len(voxels), self.positions[0], slab)
        return by_chunks(lambda chunk: _mix_slices(slabs[chunk], planes), np.empty(self.shape, np.float32))

    def put_back(self, slices: np.ndarray, air: float = 0.0) -> sitk.Image:
        """This grid's `slices` on the scan's own grid: nowhere below `air`, which also fills what lies beyond."""
        reach = tuple(self._reach(axis) for axis in range(3))
        strides = [mm / native for mm, native in zip(self.spacing, self.view.spacing, strict=True)]
        across, down, along = (
            _weights(self.positions[axis], np.arange(span.start, span.stop), max(1, strides[axis]), kernel)
            for axis, (span, kernel) in enumerate(zip(reach, (_tent, _lanczos, _lanczos), strict=True))
        )
        rows, columns = _bands(down), _bands(along)

        def own_slices(chunk: slice) -> np.ndarray:
            planes = _resampled_planes(rows, columns, _mix_slices(across[chunk], slices))
            return np.maximum(planes, air, out=planes)

        def draw(voxels: np.ndarray) -> None:
            if air:
                voxels.fill(air)
            by_chunks(own_slices, voxels[reach])

        return self.view.drawn(draw, air)

    def _blur(self, axis: int) -> float:
        return max(1.0, self.spacing[axis] / self.view.spacing[axis])

    def _reach(self, axis: int) -> slice:
        """The view's indices that the grid spans."""
        first, last = self.positions[axis][[0, -1]]
        return slice(max(0, ceil(first - 1e-6)), min(self.view.voxels.shape[axis], int(last + 1e-6) + 1))

    def _covered(self, axis: int) -> np.ndarray:
        """Which of the grid's positions the scan covers, or lie near enough to take part in the way back."""
        slack = 3 * self.spacing[axis] / self.view.spacing[axis]
        return (self.positions[axis] > -slack) & (self.positions[axis] < self.view.voxels.shape[axis] - 1 + slack)


def _head_span(head: Head, axis: int, size: int) -> tuple[int, int]:
    """The first and last index of the view that the head may reach."""
    found = head.positions(axis)[head.mask.any(axis=tuple({0, 1, 2} - {axis}))]
    slack = head.strides[axis] - 1
    return max(0, int(found[0]) - slack), min(size - 1, int(found[-1]) + slack)


def _centred(first: int, last: int, count: int, stride: float) -> np.ndarray:
    positions = (first + last) / 2 + (np.arange(count) - (count - 1) / 2) * stride
    # Where the spacings agree, falling on the voxels spares the interpolation.
    return positions - positions[0] % 1 if abs(stride - 1) < 1e-4 else positions


def _tent(distance: np.ndarray) -> np.ndarray:
    return (1 - np.abs(distance)).clip(0)


def _lanczos(distance: np.ndarray) -> np.ndarray:
    weights, near = np.zeros_like(distance), np.abs(distance) < 3
    weights[near] = np.sinc(distance[near]) * np.sinc(distance[near] / 3)
    return weights


def _weights(
    known: np.ndarray, wanted: np.ndarray, width: float, kernel: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The matrix that takes samples at `known` to `wanted`; beyond the ends, the end's value holds."""
    weights = kernel((wanted.clip(known[0], known[-1])[:, None] - known) / width)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _bands(weights: np.ndarray) -> list[Band]:
    """`weights` in blocks of rows, each without its columns of zeros, which are most of them."""
    bands = []
    for wanted in chunks(len(weights), BAND):
        used = np.flatnonzero(weights[wanted].any(axis=0))
        known = slice(used[0], used[-1] + 1)
        bands.append((wanted, known, np.ascontiguousarray(weights[wanted, known])))
    return bands


def _resampled_planes(down: list[Band], along: list[Band], planes: np.ndarray) -> np.ndarray:
    """`down @ planes @ along.T`."""
    half = np.empty((*planes.shape[:-2], down[-1][0].stop, planes.shape[-1]), np.float32)
    for wanted, known, weights in down:
        np.matmul(weights, planes[..., known, :], out=half[..., wanted, :])
    result = np.empty((*half.shape[:-1], along[-1][0].stop), np.float32)
    for wanted, known, weights in along:
        np.matmul(half[..., known], weights.T, out=result[..., wanted])
    return result


def _slab_weights(count: int, centres: np.ndarray, thickness: float) -> np.ndarray:
    """The share that each of `count` slices has in slabs at `centres`; all in slices."""
    overlap = ((thickness + 1) / 2 - np.abs(centres.clip(0, count - 1)[:, None] - np.arange(count))).clip(0, 1)
    return (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)


def _mix_slices(weights: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """`weights @ slices` along the first axis, touching only the band of weights that is not zero."""
    mixed = np.empty((len(weights), *slices.shape[1:]), np.float32)
    for row, plane in zip(weights, mixed, strict=True):
        used = np.flatnonzero(row)
        band = slice(used[0], used[-1] + 1)
        np.einsum("s,src->rc", row[band], slices[band], out=plane, casting="same_kind")
    return mixed
