"""Parallel slices at any positions, put on a regular grid.

The grid keeps the slices' own planes: its axes are their rows, their columns and their normal. So gantry tilt
costs one shift within each slice, and only uneven steps mix slices.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.checks import check_size

SNAP = 0.02  # voxels; a smaller offset is the rounding of a header's decimals
SNAP_MM = 0.06  # the same between slices, where some scanners write one decimal
MAX_GROWTH = 4  # grid slices per acquired slice
MAX_WIDENING = 16  # the grid's area over a slice's; a gantry tilt of 30 degrees along a whole body needs 6


def stack_slices(
    read_slice: Callable[[int], np.ndarray],
    positions: np.ndarray,
    axes: np.ndarray,
    spacing: Sequence[float],
    shape: tuple[int, int],
    air: float,
    thickness: float = 0.0,
    name: str = "The series",
) -> sitk.Image:
    """Put parallel slices on a regular grid. It is int16 if all of them are, else float32.

    Args:
        read_slice: Gives the slice of an index, as (rows, columns).
        positions: Each slice's first pixel in LPS mm, as rows, in rising order along the normal.
        axes: Unit vectors as rows: along a row, down a column, and the normal.
        spacing: The mm between rows, and between columns.
        shape: Each slice's rows and columns.
        air: The value where no slice reaches.
        thickness: The step to give a single slice, in mm.
        name: What a refusal calls the slices.
    """
    along, down, heights = axes @ (positions - positions[0]).T
    offsets = _snapped(np.stack([down, along], axis=1) / spacing)  # rows and columns from the first slice
    low, high = np.floor(offsets.min(axis=0)), np.ceil(offsets.max(axis=0))
    rows, columns = (int(length) for length in shape + high - low)
    start, step, sources = _levels(heights, thickness)
    if rows * columns > MAX_WIDENING * math.prod(shape):
        raise MRSynthError(f"{name} is not a stack: its slices lie beside each other. Export the series again.")
    check_size((columns, rows, len(sources)), name)
    image = sitk.GetImageFromArray(_assemble(read_slice, offsets - low, sources, (rows, columns), air))
    image.SetSpacing([*map(float, spacing[::-1]), float(step)])
    image.SetDirection(axes.T.ravel().tolist())
    image.SetOrigin((positions[0] + np.array([start, *(low * spacing)])[::-1] @ axes).tolist())
    return image


def _assemble(
    read_slice: Callable[[int], np.ndarray], shifts: np.ndarray, sources: np.ndarray, shape: tuple[int, int], air: float
) -> np.ndarray:
    """Fill the grid, holding two slices at a time. `shifts` are the row and column of each one's first pixel on it."""
    volume = np.empty((len(sources), *shape), np.int16)

    @lru_cache(maxsize=2)
    def placed(index: int) -> np.ndarray:
        nonlocal volume
        pixels = read_slice(index)
        if pixels.dtype != np.int16:
            volume = volume.astype(np.float32, copy=False)
        for axis in (0, 1):
            pixels = _shifted(pixels, axis, shifts[index, axis], shape[axis], air)
        return pixels

    for level, source in enumerate(sources):
        below, weight = int(source), np.float32(source % 1)
        plane = placed(below) * (1 - weight) + placed(below + 1) * weight if weight else placed(below)
        volume[level] = np.rint(plane) if volume.dtype == np.int16 != plane.dtype else plane
    return volume


def _levels(heights: np.ndarray, thickness: float) -> tuple[float, float, np.ndarray]:
    """The grid's first height and its step, and the fractional index of the slice at each of its levels."""
    indices = np.arange(len(heights), dtype=float)
    if len(heights) == 1:
        return 0.0, thickness if 0 < thickness < math.inf else 1.0, indices
    mean = heights[-1] / indices[-1]
    if np.abs(heights - indices * mean).max() < max(SNAP * mean, min(SNAP_MM, mean / 4)):
        return 0.0, mean, indices
    # The finest step that is not a one-off, such as the seam between two blocks. Slices at that step stay as they are.
    steps = np.diff(heights)
    step = max(np.quantile(steps, 0.1, method="higher"), mean / MAX_GROWTH)
    anchor = heights[np.argmin(np.abs(steps - step).round(3))]
    levels = anchor + step * np.arange(round(-anchor / step), round((heights[-1] - anchor) / step) + 1)
    return levels[0], step, _snapped(np.interp(levels, heights, indices))


def _snapped(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values - np.rint(values)) < SNAP, np.rint(values), values)


def _shifted(pixels: np.ndarray, axis: int, shift: float, length: int, air: float) -> np.ndarray:
    """Move a slice by `shift` pixels along an axis, onto a canvas of air."""
    if pixels.shape[axis] == length:
        return pixels
    lines = pixels.swapaxes(0, axis)
    if fraction := float(shift % 1):
        lines = _between(lines, round(fraction) - fraction)
    canvas = np.full((length, lines.shape[1]), air, lines.dtype)
    start = int(shift) + round(fraction)
    canvas[start : start + len(lines)] = lines
    return canvas.swapaxes(0, axis)


def _between(lines: np.ndarray, offset: float) -> np.ndarray:
    """Sample at each index plus `offset` (-1 to 1) with a Catmull-Rom cubic, which blurs less than a line.

    The result is held between its two neighbours, so that bone casts no dark rim on the brain.
    """
    first, t = math.floor(offset) + 1, offset % 1
    padded = np.pad(lines.astype(np.float32), ((2, 2), (0, 0)), mode="edge")
    a, b, c, d = (padded[first + tap : first + tap + len(lines)] for tap in range(4))
    cubic = b + t * (c - b) - t * (1 - t) / 2 * ((1 - t) * (a - 2 * b + c) + t * (b - 2 * c + d))
    return np.clip(cubic, np.minimum(b, c), np.maximum(b, c), out=cubic)
