"""From the anatomy network's labels to a label map with its volumes."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration.morphology import erode, erode_from_edges, main_parts, spread
from mrsynth.core import structures
from mrsynth.core.structures import LABEL_NAMES, STRUCTURES, TOTALS
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.slabs import cell_centres
from mrsynth.synthesis.anatomy import Anatomy
from mrsynth.synthesis.cubes import CubeGrid, nearest, view_edges
from mrsynth.synthesis.result import PARTIAL_BRAIN
from mrsynth.volumes.provenance import Provenance, mark_synthetic

LEAST_PART = 0.03  # of the largest connected part. Smaller ones are specks in the scalp, the face or the neck
THREAD_MM = 2  # the radius of a link that is too thin to make two parts one
MOST_EXPOSED_MM2 = 400.0  # of brain at the scan's edge. The medulla and the tonsils, in a whole scan, have less
LEAST_COVER_MM = 3  # of skull and scalp beside the brain
BRAIN_NUMBERS = [number for one in (*structures.BRAIN, structures.LUCENT) for number in one.numbers]


def label_map(anatomy: Anatomy, grid: SliceGrid, cubes: CubeGrid | None, provenance: Provenance) -> sitk.Image:
    """On the `cubes`, or else on the scan's own grid. Its mark holds the volumes, which are always counted at 1 mm."""
    assert anatomy.thin_labels is not None and anatomy.own_labels is not None
    view, millimetres = grid.view, CubeGrid.over(grid.view, 1.0)
    thin_edges, own_edges = (millimetres.edges[0], *anatomy.edges[1:]), view_edges(view)
    thin = _without_strays(anatomy.thin_labels)
    counted = nearest(thin, thin_edges, millimetres.edges)
    if cubes:
        image = cubes.image(counted if cubes.spacing == 1 else nearest(thin, thin_edges, cubes.edges))
    else:
        image = view.restore(nearest(_without_strays(anatomy.own_labels), anatomy.edges[1:], own_edges[1:]))
    # The cubes span a whole number of mm, and a few slices may not.
    ml = np.bincount(counted[counted > 0], minlength=256) * np.ptp(own_edges[0]) / len(counted) / 1000
    warnings = provenance.warnings + ((PARTIAL_BRAIN,) if _exposed_mm2(thin, anatomy, grid) > MOST_EXPOSED_MM2 else ())
    mark_synthetic(image, replace(provenance, warnings=warnings, volumes=_volumes(ml)))
    return image


def _without_strays(labels: np.ndarray) -> np.ndarray:
    """`labels` are in pixels of 1 mm."""
    inside = labels > 0
    return labels * spread(main_parts(erode(inside, THREAD_MM), LEAST_PART), inside, 3 * THREAD_MM)


def _volumes(ml: np.ndarray) -> tuple[tuple[str, float], ...]:
    """The totals and then each label's volume, by name, from the `ml` of each number."""
    totals = {name: [number for one in parts for number in one.numbers] for name, parts in TOTALS.items()}
    parts = totals | {LABEL_NAMES[number]: [number] for one in STRUCTURES[1:] for number in one.numbers}
    return tuple((name, round(float(ml[numbers].sum()), 2)) for name, numbers in parts.items())


def _exposed_mm2(thin: np.ndarray, anatomy: Anatomy, grid: SliceGrid) -> float:
    """The area of brain beyond which the scan shows no head: it ends there, or was cut or blanked."""
    planes = np.searchsorted(CubeGrid.over(grid.view, 1.0).edges[0], cell_centres(anatomy.edges[0])) - 1
    brain = np.isin(thin.take(planes, axis=0, mode="clip"), BRAIN_NUMBERS)
    if grid.head.stripped:  # no skull lies round it, so only the ends of the scan can tell
        ends = np.abs(anatomy.edges[0][[0, -1]] - view_edges(grid.view)[0][[0, -1]]) < grid.spacing[0] / 2
        return float(brain[[0, -1]][ends].sum())
    scanned = nearest(np.ones(grid.view.voxels.shape[1:], bool), view_edges(grid.view)[1:], anatomy.edges[1:])
    head = np.pad(anatomy.head & scanned, ((1, 1), (0, 0), (0, 0)))
    beside = (brain & ~erode_from_edges(head[1:-1], LEAST_COVER_MM)).sum() * grid.spacing[0] / LEAST_COVER_MM
    return float(max((brain & ~head[:-2]).sum(), (brain & ~head[2:]).sum(), beside))
