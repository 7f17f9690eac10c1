"""Mutual information with its exact gradient, and its ascent, for many poses at once.

A pose is a 4 x 4 matrix from sample points (mm) to LPS mm in the other scan. SimpleITK's optimisers take one pose at
a time, at several times the cost per point, which leaves no time for a search.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

HEAD_RADIUS_MM = 70.0
BATCH_POINTS = 24_000  # keeps the working arrays in the processor's cache


@dataclass(frozen=True)
class Grid:
    """Voxels between 0 and 1, indexed (k, j, i), and the 4 x 4 matrix from those indices to LPS mm."""

    values: np.ndarray
    to_mm: np.ndarray

    def interpolate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Trilinear values, and slopes per voxel, at indices of shape (poses, 3, points). Edges extend outward."""
        clamped = indices.clip(0, np.array(self.values.shape, np.float32)[:, None] - np.float32(1.001))
        corner = np.floor(clamped)
        z, y, x = (clamped - corner).transpose(1, 0, 2)
        _, rows, columns = self.values.shape
        first = (np.array([rows * columns, columns, 1], np.float64) @ corner).astype(np.intp)
        flat = self.values.ravel()
        offsets = (0, columns, rows * columns, rows * columns + columns)
        left = np.stack([flat[offset:].take(first) for offset in offsets])
        along_x = np.stack([flat[offset + 1 :].take(first) for offset in offsets]) - left
        lines = left + x * along_x
        along_y = lines[1::2] - lines[::2]
        planes = lines[::2] + y * along_y
        along_x = along_x[::2] + y * (along_x[1::2] - along_x[::2])
        along_z = planes[1] - planes[0]
        slopes = np.stack([along_z, *(pair[0] + z * (pair[1] - pair[0]) for pair in (along_y, along_x))], axis=1)
        return planes[0] + z * along_z, slopes * (clamped == indices)

    def indices(self, poses: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (np.linalg.inv(self.to_mm) @ poses)[:, :3].astype(np.float32) @ points

    def holds(self, poses: np.ndarray, points: np.ndarray) -> np.ndarray:
        indices = self.indices(poses, points)
        last = np.array(self.values.shape, np.float32)[:, None] - 1
        return np.logical_and.reduce((indices >= 0) & (indices <= last), axis=1)


@dataclass(frozen=True)
class Samples:
    """Points of one scan, as homogeneous columns (4, points), with their values, slopes per mm and regions."""

    points: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    regions: np.ndarray


def motions(kind: str) -> np.ndarray:
    """The generators of rigid or affine motion, each scaled to move the scalp by about 1 mm."""
    unit = np.eye(16).reshape(4, 4, 4, 4)
    shifts = [unit[axis, 3] for axis in range(3)]
    if kind == "rigid":
        turns = [unit[a, b] - unit[b, a] for a, b in ((1, 2), (2, 0), (0, 1))]
    else:
        turns = [unit[a, b] for a in range(3) for b in range(3)]
    return np.array([*shifts, *(turn / HEAD_RADIUS_MM for turn in turns)])


def movement_mm(first: np.ndarray, second: np.ndarray) -> float:
    """About how far the scalp moves from one pose to the other."""
    return float(np.linalg.norm((first - second)[:3] * [*[HEAD_RADIUS_MM / 2] * 3, 1]))


class Information:
    """Mutual information between samples and a grid, in nats: within each region, then averaged.

    Regions make it blind to slow shading, which differs from one region to the next but little within one.
    """

    def __init__(self, samples: Samples, grid: Grid, bins: int, kind: str = "rigid") -> None:
        self.samples = samples
        self.points, self.grid, self.bins, self.motions = samples.points, grid, bins, motions(kind)
        self.shape = (int(samples.regions.max()) + 1, bins, bins)
        self.rows = (samples.regions * bins + np.rint(samples.values * (bins - 1)).astype(np.intp)) * bins
        self.parzen = ndimage.gaussian_filter1d(np.eye(bins), 0.7, axis=0)

    def overlap(self, poses: np.ndarray) -> np.ndarray:
        """Which points each pose puts inside the grid: (poses, points)."""
        return np.concatenate([self.grid.holds(poses[batch], self.points) for batch in self._batches(poses)])

    def measure(self, poses: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pose's information over its counted points, and the gradient along each motion."""
        batches = [self._measure(poses[batch], counted[batch]) for batch in self._batches(poses)]
        information, gradients = zip(*batches, strict=True)
        return np.concatenate(information), np.concatenate(gradients)

    def _batches(self, poses: np.ndarray) -> list[slice]:
        size = max(1, BATCH_POINTS // self.points.shape[1])
        return [slice(start, start + size) for start in range(0, len(poses), size)]

    def _measure(self, poses: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self.grid.interpolate(self.grid.indices(poses, self.points))
        weights = counted / np.maximum(counted.sum(axis=1, keepdims=True), 1)
        position = values * np.float32(self.bins - 1.001)
        below = np.floor(position)
        cells = int(np.prod(self.shape))
        cell = (below.astype(np.intp) + self.rows + cells * np.arange(len(poses))[:, None]).ravel()
        upper = np.bincount(cell, (weights * (position - below)).ravel(), cells * len(poses))
        joint = np.bincount(cell, weights.ravel(), len(upper)) - upper + np.roll(upper, 1)
        joint = self.parzen @ joint.reshape(-1, *self.shape).clip(1e-12) @ self.parzen.T
        rows, columns = joint.sum(axis=3, keepdims=True), joint.sum(axis=2, keepdims=True)
        log_ratio = np.log(joint * rows.sum(axis=2, keepdims=True) / (rows * columns))

        gain = np.diff((self.parzen.T @ log_ratio @ self.parzen).ravel()) * (self.bins - 1)
        pull = (gain.take(cell).reshape(weights.shape) * weights).astype(np.float32)
        by_entry = (slopes * pull[:, None]) @ self.points.T
        moved = (np.linalg.inv(self.grid.to_mm) @ poses)[:, None, :3] @ self.motions
        return (joint * log_ratio).sum(axis=(1, 2, 3)), (moved * by_entry[:, None]).sum(axis=(2, 3))

    def climb(self, poses: np.ndarray, steps: int, reach_mm: float) -> np.ndarray:
        """Quasi-Newton (BFGS) ascent from each pose, in steps of at most `reach_mm`.

        The points that count are fixed at the start, so that a pose gains nothing by shedding awkward ones.
        """
        counted = self.overlap(poses)
        height, gradient = self.measure(poses, counted)
        identity = np.eye(len(self.motions))
        curvature = identity * (reach_mm / 2 / _length(gradient))[:, None, None]  # the inverse of the Hessian
        reach = np.full(len(poses), reach_mm)
        for _ in range(steps):
            step = (curvature @ gradient[..., None])[..., 0]
            step *= np.minimum(1, reach / _length(step))[:, None]
            if _length(step).max() < reach_mm / 200:
                break
            trial = poses @ linalg.expm(np.tensordot(step, self.motions, 1))
            trial_height, trial_gradient = self.measure(trial, counted)
            curvature = _updated(curvature, step, gradient - trial_gradient)
            better = trial_height > height
            reach = np.where(better, np.minimum(2 * reach, reach_mm), _length(step) / 2)
            poses = np.where(better[:, None, None], trial, poses)
            gradient = np.where(better[:, None], trial_gradient, gradient)
            height = np.maximum(height, trial_height)
        return poses


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1) + 1e-12


def _updated(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update. Where the surface does not curve down, the next step is doubled instead."""
    product = (step * change).sum(axis=1)
    concave = product > 1e-2 * _length(step) * _length(change)
    scaled = step / np.where(concave, product, 1)[:, None]
    projection = np.eye(step.shape[1]) - scaled[:, :, None] * change[:, None]
    updated = projection @ curvature @ projection.transpose(0, 2, 1) + scaled[:, :, None] * step[:, None]
    return np.where(concave[:, None, None], updated, 2 * curvature)
