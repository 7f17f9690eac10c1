"""A grid of cubes over a scan, and the way there from its slices. Arrays run superior, posterior, left.

Places are in mm along the axes of the scan's axial view, from the centre of its first voxel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Self

import numpy as np
import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError, WrongType
from mrsynth.preprocessing.slabs import along_slices, cell_centres, cell_edges, polynomial_means, resampling
from mrsynth.synthesis.scalp import Scalp
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.checks import check_size, is_sheared

if TYPE_CHECKING:
    from mrsynth.preprocessing.grid import SliceGrid

SPACINGS_MM = (0.5, 5.0)
ROUNDS = 2  # of making each slab average back
FLOOR = 1e-3  # in a result's own unit: keeps a slab of air from dividing 0 by 0

Edges = tuple[np.ndarray, ...]  # of a grid's cells, along each axis


def checked_spacing(spacing: float | None) -> float | None:
    """The argument `spacing`, or a plain error."""
    if spacing is None:
        return None
    if not isinstance(spacing, Real) or isinstance(spacing, bool):
        raise WrongType("spacing", spacing, "a number of mm")
    if not SPACINGS_MM[0] <= spacing <= SPACINGS_MM[1]:
        raise MRSynthError(f"The spacing must lie between {SPACINGS_MM[0]:g} and {SPACINGS_MM[1]:g} mm, not {spacing}.")
    return float(spacing)


def view_edges(view: AxialView) -> Edges:
    return tuple((np.arange(count + 1) - 0.5) * mm for count, mm in zip(view.voxels.shape, view.spacing, strict=True))


def grid_edges(grid: "SliceGrid") -> Edges:
    axes = zip(grid.positions, grid.view.spacing, grid.spacing, strict=True)
    return tuple(cell_edges(positions.mean() * own, len(positions), mm) for positions, own, mm in axes)


def in_plane(slices: np.ndarray, known: Edges, wanted: Edges) -> np.ndarray:
    """`slices`, whose last two axes have the last two of the `known` edges, on the `wanted` ones; 0 beyond them."""
    return resampling(known[-2], wanted[-2]) @ slices @ resampling(known[-1], wanted[-1]).T


def nearest(voxels: np.ndarray, known: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> np.ndarray:
    """Labels on the `known` edges of their last axes, on the `wanted` ones; 0 beyond them."""
    for axis in range(-len(known), 0):
        widths = [(1, 1) if other == axis else (0, 0) for other in range(-voxels.ndim, 0)]
        voxels = np.pad(voxels, widths).take(np.searchsorted(known[axis], cell_centres(wanted[axis])), axis)
    return voxels


@dataclass(frozen=True)
class Detail:
    """How one image runs within its slices."""

    coefficients: np.ndarray  # (order, slice, row, column): of the polynomials from the first order up, in its unit
    edges: Edges
    scalp: Scalp | None


@dataclass(frozen=True)
class CubeGrid:
    """It has the scan's extent, and lies along the scan's own slices."""

    view: AxialView
    spacing: float
    edges: Edges

    @classmethod
    def over(cls, view: AxialView, spacing: float) -> Self:
        edges = [cell_edges(one.mean(), max(1, round(np.ptp(one) / spacing)), spacing) for one in view_edges(view)]
        check_size([len(one) - 1 for one in edges[::-1]], f"The scan at {spacing:g} mm")
        return cls(view, spacing, tuple(edges))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(one) - 1 for one in self.edges)

    def resampled(self, slices: np.ndarray, grid: "SliceGrid", air: float, detail: Detail | None = None) -> np.ndarray:
        """The `grid`'s `slices` in cubes, nowhere below `air`. But for the scalp, each slab keeps its mean."""
        own, edges = _own_slices(slices - np.float32(air), grid)
        box = tuple(_overlapping(wanted, known) for wanted, known in zip(self.edges, edges, strict=True))
        wanted = tuple(one[cells.start : cells.stop + 1] for one, cells in zip(self.edges, box, strict=True))
        thick = in_plane(own, edges, wanted).clip(0)
        weights, terms = resampling(edges[0], wanted[0]), thick
        if detail:
            orders = polynomial_means(detail.edges[0], wanted[0], len(detail.coefficients))[1:]
            weights = np.concatenate([weights, *orders], axis=1)
            terms = np.concatenate([thick, *in_plane(detail.coefficients, detail.edges, wanted)])
        thin = np.maximum(along_slices(weights, terms), np.float32(FLOOR))
        if len(thin) >= len(thick):
            # What was clipped, and cubes that lie in two slabs, leave a small difference. A gain keeps air empty.
            (means,), (spread,) = polynomial_means(wanted[0], edges[0], 0), polynomial_means(edges[0], wanted[0], 0)
            for _ in range(ROUNDS):
                thin *= along_slices(spread, thick / np.maximum(along_slices(means, thin), np.float32(FLOOR)))
        if detail and detail.scalp:
            detail.scalp.smooth(thin, wanted, self.spacing)
        voxels = np.full(self.shape, air, np.float32)
        voxels[box] += thin
        return voxels

    def image(self, voxels: np.ndarray, air: float = 0.0) -> sitk.Image:
        """An array of this grid's shape, in its place."""
        first = np.array([one[0] for one in self.edges]) + self.spacing / 2
        origin = self._point(first)
        steps = np.stack([self._point(first + self.spacing * unit) - origin for unit in np.eye(3)[::-1]], axis=1)
        image, lengths = sitk.GetImageFromArray(voxels), np.linalg.norm(steps, axis=0)
        image.SetOrigin(origin.tolist())
        image.SetSpacing(lengths.round(6).tolist())
        image.SetDirection((steps / lengths).ravel().tolist())
        return _without_shear(image, steps, self.spacing, air) if is_sheared(image.GetDirection()) else image

    def _point(self, place: np.ndarray) -> np.ndarray:
        """In LPS mm."""
        view, index = self.view, np.zeros(3)
        for axis, stored_axis in enumerate(view.order):
            along = place[axis] / view.spacing[axis]
            index[2 - stored_axis] = along if view.steps[axis].step > 0 else view.voxels.shape[axis] - 1 - along
        return np.array(view.stored.TransformContinuousIndexToPhysicalPoint(index.tolist()))


def _own_slices(slices: np.ndarray, grid: "SliceGrid") -> tuple[np.ndarray, Edges]:
    """At the heights of the scan's slices, as `SliceGrid.put_back` gives them; and their edges."""
    positions, edges = grid.positions[0], view_edges(grid.view)[0]
    own = np.flatnonzero(np.abs(np.arange(len(edges) - 1) - positions.mean()) <= np.ptp(positions) / 2 + 1e-6)
    weights = np.stack([np.interp(own, positions, unit) for unit in np.eye(len(positions))], axis=1, dtype=np.float32)
    return along_slices(weights, slices), (edges[own[0] : own[-1] + 2], *grid_edges(grid)[1:])


def _overlapping(wanted: np.ndarray, known: np.ndarray) -> slice:
    """The `wanted` cells that hold a part of the `known` ones."""
    cells = np.flatnonzero((wanted[1:] > known[0] + 0.01) & (wanted[:-1] < known[-1] - 0.01))
    return slice(cells[0], cells[-1] + 1)


def _without_shear(image: sitk.Image, steps: np.ndarray, spacing: float, air: float) -> sitk.Image:
    """A gantry's tilt is undone within each plane. The columns of `steps` are the image's, in LPS mm."""
    axes, spans = np.linalg.qr(steps)
    axes, spans = axes * np.sign(spans.diagonal()), spans * np.sign(spans.diagonal())[:, None]
    corners = spans @ (np.array(list(product((0, 1), repeat=3))) * (np.array(image.GetSize()) - 1)).T
    return sitk.Resample(
        image,
        (np.rint(np.ptp(corners, axis=1) / spacing).astype(int) + 1).tolist(),
        sitk.Transform(),
        sitk.sitkLinear if image.GetPixelID() == sitk.sitkFloat32 else sitk.sitkNearestNeighbor,
        (image.GetOrigin() + axes @ corners.min(axis=1)).tolist(),
        [spacing] * 3,
        axes.ravel().tolist(),
        air,
    )
