"""Smooth the scalp along its slope. Arrays run superior, posterior, left.

Each thick slice ends sharply at its own outline of the head, so no detail that keeps the slices' means can take the
stairs off the skin. Averaging along the skin, over a stair on either side, does. Nothing within the skull changes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mrsynth.preprocessing.slabs import cell_centres

CELL_MM = 2.0  # of the grid on which the slope is found
DOME_MM, CAVITY_MM = 7.0, 2.0  # the blurs of the head, which loses its stairs, and of what the skull holds
# Each pair is where smoothing starts, and where it is whole.
NEAR_SKIN, UNDER_SKIN, CLEAR_OF_CAVITY = (0.06, 0.14), (0.99, 0.95), (0.1, 0.02)  # in shares of those blurred masks
SLOPING = (0.25, 0.5)  # the upward part of the skin's normal
LONGEST_STAIR_MM = 18.0  # over more, the head's curve would matter
TAPS = np.linspace(-1, 1, 7, dtype=np.float32)  # in stairs. Uneven steps leave longer ones, which this reaches too
WEIGHTS = np.array([1, 2, 3, 4, 3, 2, 1], np.float32) / 16


@dataclass(frozen=True)
class Scalp:
    """The stairs of one scan's scalp, on a coarse grid with these `edges` in mm."""

    edges: tuple[np.ndarray, ...]
    shares: np.ndarray  # how much of each cell is smoothed, from 0 to 1
    stairs: np.ndarray  # (axis, ...): one stair, as a vector along the skin in mm

    @classmethod
    def of(cls, head: np.ndarray, cavity: np.ndarray, edges: tuple[np.ndarray, ...]) -> Self:
        """From masks of the `head` and of the skull's `cavity`, in thick slices with these `edges`."""
        coarse = tuple(np.arange(one[0], one[-1] + CELL_MM, CELL_MM) for one in edges)
        dome, inside = _blurred(head, edges, coarse, DOME_MM), _blurred(cavity, edges, coarse, CAVITY_MM)
        normals = np.array(np.gradient(dome))
        normals /= np.sqrt(np.square(normals).sum(axis=0)) + np.float32(1e-6)
        shares = _ramp(dome, NEAR_SKIN) * _ramp(dome, UNDER_SKIN) * _ramp(inside, CLEAR_OF_CAVITY)
        shares *= _ramp(np.abs(normals[0]), SLOPING)
        uphill = -normals[0] * normals
        uphill[0] += 1
        rise = np.sqrt(uphill[0].clip(1e-6))  # for each mm along the skin; also the length of `uphill`
        return cls(coarse, shares, uphill / rise * np.minimum(float(np.diff(edges[0])[0]) / rise, LONGEST_STAIR_MM))

    def smooth(self, voxels: np.ndarray, edges: tuple[np.ndarray, ...], spacing: float) -> None:
        """Change `voxels`, which are cubes of this `spacing` with these `edges`, in place."""
        planes, rows, columns = (
            np.searchsorted(own[1:-1], cell_centres(theirs)) for own, theirs in zip(self.edges, edges, strict=True)
        )
        cells, before = (rows[:, None] * self.shares.shape[2] + columns).ravel(), voxels.copy()
        for height, (plane, level) in enumerate(zip(voxels, planes, strict=True)):
            shares = self.shares[level].take(cells)
            pixels = np.flatnonzero(shares > 0)
            places = (height, *np.divmod(pixels, len(columns)))
            taps = [
                place + np.rint(TAPS[:, None] * (along[level].take(cells[pixels]) / spacing)).astype(np.intp)
                for place, along in zip(places, self.stairs, strict=True)
            ]
            means = WEIGHTS @ before.take(np.ravel_multi_index(taps, voxels.shape, mode="clip"))
            plane[places[1:]] += shares[pixels] * (means - plane[places[1:]])


def _ramp(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return ((values - bounds[0]) / (bounds[1] - bounds[0])).clip(0, 1)


def _blurred(
    mask: np.ndarray, known: tuple[np.ndarray, ...], wanted: tuple[np.ndarray, ...], sigma_mm: float
) -> np.ndarray:
    """On the `wanted` edges. Only what is `known` counts, so a head that the scan cuts off goes straight on."""
    values = mask.astype(np.float32)
    for own, theirs in zip(known, wanted, strict=True):  # each turn takes the first axis and makes it the last
        weights = np.exp(-0.5 * np.square((cell_centres(own)[:, None] - cell_centres(theirs)) / sigma_mm).clip(max=40))
        values = np.tensordot(values, (weights / weights.sum(axis=0)).astype(np.float32), (0, 0))
    return values
