"""Run the anatomy network over a CT's slices and their synthetic MR. Arrays run superior, posterior, left."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil, floor

import numpy as np
from numpy.polynomial import legendre

from mrsynth.core.devices import cpu_threads
from mrsynth.core.progress import Progress
from mrsynth.core.scales import MR_UNIT, IntensityScale
from mrsynth.core.structures import COLLECTION, DENSE, FLUID, LUCENT, OUTSIDE, STRUCTURES, WHITE
from mrsynth.core.threads import chunks, in_threads
from mrsynth.networks.anatomy_layout import CONTRASTS, DETAIL, LABEL_ORDER, OUTPUTS
from mrsynth.preprocessing.anatomy_channels import DETAIL_UNIT, detail_channels, network_inputs
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.slabs import cell_centres
from mrsynth.synthesis.cubes import CubeGrid, Detail, Edges, grid_edges, in_plane, view_edges
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.synthesis.scalp import Scalp

MOST_SLICES = 8  # at a time: the network has many channels
BLEND_MM = 1.5  # this near to the border between two slices, both have a say in the labels
MOST_HEIGHT = 1.2  # how far a slice's polynomials are followed, where it ends at 1
HEAD_RADIUS_MM = 85.0  # of the dome of an adult's head
LEAST_DOME_MM2, MOST_DOME_SHARE = 2500.0, 0.55  # a slice that tells where the top is; the latter of the widest's area
NUMBERS = np.array([(one.numbers[-1], one.numbers[0]) for one in STRUCTURES], np.uint8)  # right, left
# Added to the logits. Simulated heads have wider sulci than real ones, and far more findings; set on real CT with T1.
PRIORS = {FLUID: -1.0, OUTSIDE: -1.5, WHITE: -0.15, LUCENT: -1.0, DENSE: -0.7, COLLECTION: -2.5}
BONE_HU = 800.0  # a slice that reads more is over half bone there, so its middle is bone
INDICES = np.arange(len(STRUCTURES), dtype=np.uint8)


@dataclass(frozen=True)
class Anatomy:
    """What the network found in one scan. Within a plane, all is on pixels of 1 mm.

    Attributes:
        edges: Of the network's slices, rows and columns.
        head: Where those slices show the head.
        details: By contrast; empty if the slices are thin already, or there is only one.
        thin_labels: FreeSurfer's numbers in the planes of the scan's grid of 1 mm cubes; None if not asked for.
        own_labels: Likewise, in the middle of each of the scan's own slices.
    """

    edges: Edges
    head: np.ndarray
    details: dict[str, Detail]
    thin_labels: np.ndarray | None
    own_labels: np.ndarray | None


def find_anatomy(
    runner: SliceRunner,
    ct: np.ndarray,
    mr: np.ndarray,
    weight: np.ndarray,
    grid: SliceGrid,
    labels: bool,
    progress: Progress,
) -> Anatomy:
    """Run the network.

    Args:
        runner: Holds it.
        ct: The first network's input, on the `grid`.
        mr: The synthetic CONTRASTS there, along a first axis, in their final unit.
        weight: 1 in the head there, and 0 outside it.
        grid: The first network's.
        labels: Whether labels are wanted.
        progress: Hears how far the work is.
    """
    known, cubes = grid_edges(grid), CubeGrid.over(grid.view, 1.0)
    edges = (known[0], *(_aligned(known[axis], cubes.edges[axis][0], runner.multiple) for axis in (1, 2)))
    ct, mr = in_plane(ct + 1, known, edges) - 1, in_plane(mr, known, edges) / np.float32(MR_UNIT)
    head, step_mm = in_plane(weight, known, edges) > 0.5, grid.spacing[0] * grid.neighbour_step
    depths = _depths(head.sum(axis=(1, 2)), grid)
    planes = np.concatenate([cell_centres(cubes.edges[0]), cell_centres(view_edges(grid.view)[0])])
    bone = ct > IntensityScale.CT_FULL.window.to_levels(np.array([BONE_HU]))
    reader = _LabelReader(planes, known[0], step_mm, head, bone) if labels else None
    detail, cavity = np.empty((len(DETAIL), *ct.shape), np.float32), np.empty_like(head)
    for chunk in chunks(len(ct), min(cpu_threads(), MOST_SLICES)):
        progress(chunk.start / len(ct), "Finding the anatomy")
        inputs = network_inputs(ct, mr, np.r_[chunk], grid.neighbour_step, step_mm, depths)
        outputs = runner(inputs, channels=None if labels else range(len(DETAIL) + len(STRUCTURES)))
        detail[:, chunk] = outputs[: len(DETAIL)] * (DETAIL_UNIT * MR_UNIT)
        outside, *inside = outputs[len(DETAIL) :][: len(STRUCTURES)]
        cavity[chunk] = reduce(np.maximum, inside) > outside
        if reader:
            reader.add(chunk, outputs)
    is_thick = grid.neighbour_step == 1 and len(ct) > 1
    scalp = Scalp.of(head, cavity & head, edges) if is_thick and not grid.head.stripped else None
    details = {name: Detail(detail[detail_channels(name)], edges, scalp) for name in CONTRASTS if is_thick}
    thin, own = np.split(reader.numbers, [cubes.shape[0]]) if reader else (None, None)
    return Anatomy(edges, head, details, thin, own)


class _LabelReader:
    """Fills `numbers`, which is (plane, row, column), as the network's outputs come in.

    Args:
        planes: The heights at which labels are wanted, in mm. Each is read off the slices on either side of it.
        edges: Of the network's slices.
        step_mm: The thickness that the network takes a slice to have.
        head: Where the slices show the head.
        bone: Where they are solid bone. Their middle plane gets no label there, so none leaks through the skull.
    """

    def __init__(
        self, planes: np.ndarray, edges: np.ndarray, step_mm: float, head: np.ndarray, bone: np.ndarray
    ) -> None:
        self.numbers = np.zeros((len(planes), *head.shape[1:]), np.uint8)
        centres, within = cell_centres(edges), (planes >= edges[0]) & (planes <= edges[-1])
        self._above = np.where(within, np.searchsorted(centres, planes).clip(max=len(centres) - 1), -1)
        self._offsets = (planes[:, None] - centres) * (len(centres) > 1)  # a lone slice tells nothing of its depth
        self._step_mm, self._head, self._bone, self._outputs = step_mm, head, bone, dict[int, np.ndarray]()

    def add(self, chunk: slice, outputs: np.ndarray) -> None:
        """Take the (channel, slice, row, column) `outputs` of the next `chunk` of slices."""
        self._outputs.update(enumerate(outputs.swapaxes(0, 1), chunk.start))
        list(in_threads(self._read_below, range(chunk.start, chunk.stop)))
        self._outputs = {chunk.stop - 1: outputs[:, -1]}

    def _read_below(self, index: int) -> None:
        pair, planes = sorted({max(index - 1, 0), index}), self._above == index
        offsets = self._offsets[planes][:, pair]
        found = _labels([self._outputs[one] for one in pair], offsets, self._step_mm)
        for plane, one in np.argwhere(np.abs(offsets) < 0.51):  # a middle between two planes takes both
            found[plane, self._bone[pair[one]]] = 0
        self.numbers[planes] = found * self._head[pair].any(axis=0)


def _labels(outputs: Sequence[np.ndarray], offsets: np.ndarray, step_mm: float) -> np.ndarray:
    """(plane, row, column), from the (channel, row, column) `outputs` of one slice, or of two that are neighbours.

    `offsets` is (plane, slice): how many mm each plane lies above the middle of each slice.
    """
    lead = np.abs(offsets).mean(axis=1, keepdims=True) - np.abs(offsets)
    shares = (0.5 + 0.5 * lead / BLEND_MM).clip(0, 1).astype(np.float32)
    heights = (2 * offsets / step_mm).clip(-MOST_HEIGHT, MOST_HEIGHT)
    weights = shares[..., None] * legendre.legvander(heights, LABEL_ORDER).astype(np.float32)
    terms = np.concatenate([one[len(DETAIL) : -1] for one in outputs]).reshape(-1, len(STRUCTURES) * outputs[0][0].size)
    logits = (weights.reshape(-1, len(terms)) @ terms).reshape(-1, len(STRUCTURES), *outputs[0].shape[1:])
    logits += np.array([PRIORS.get(one, 0) for one in STRUCTURES], np.float32)[:, None, None]
    # The same as argmax, which is slow along any axis but the last.
    index = ((logits == logits.max(axis=1, keepdims=True)) * INDICES[:, None, None]).max(axis=1)
    is_left = sum(one[OUTPUTS.index(("left", 0))] for one in outputs) > 0
    return NUMBERS.take(2 * index + is_left)


def _aligned(known: np.ndarray, anchor: float, multiple: int) -> np.ndarray:
    """Edges 1 mm apart that span the `known` ones, and fall on those of the cubes, which spares an interpolation."""
    start = anchor + floor(known[0] - anchor)
    return start + np.arange(ceil((known[-1] - start) / multiple) * multiple + 1)


def _depths(areas: np.ndarray, grid: SliceGrid) -> np.ndarray:
    """Each slice's mm below the top of the head, from their `areas` in square mm. NaN if the scan ends far below it."""
    wide = np.flatnonzero(areas >= LEAST_DOME_MM2)
    if grid.head.stripped or not wide.size or areas[wide[-1]] > MOST_DOME_SHARE * areas.max():
        return np.full(len(areas), np.nan)
    cap = HEAD_RADIUS_MM - np.sqrt(max(HEAD_RADIUS_MM**2 - areas[wide[-1]] / np.pi, 0))
    return cap + (wide[-1] - np.arange(len(areas))) * grid.spacing[0]
