"""One case's volumes as training slices, by the same preprocessing that synthesis uses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.core.scales import MR_WINDOW, IntensityScale
from mrsynth.models.description import Preprocessing
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.intensity import network_slices
from mrsynth.training.data.cache import HEAD
from mrsynth.training.data.stored_cases import CaseSlices
from mrsynth.training.simulation.anatomy import tissue_maps

LEAST_HEAD_MM2 = 2500.0
LEAST_OVERLAP = 0.9  # of the heads' mean area: below it, one scan ends within the slice


def slice_case(
    scans: Mapping[str, Calibration],
    scales: Mapping[str, IntensityScale],
    settings: Preprocessing,
    simulated: bool = False,
) -> CaseSlices:
    """A channel for each scan, and one for the head.

    Args:
        scans: One or more on one grid, by contrast. The last places the slice grid.
        scales: The intensity scale of each contrast.
        settings: The geometry of the slices.
        simulated: Add the tissue maps that a CT is drawn from. The scans must include a T1 and a T2.
    """
    *_, last = scans
    grid = SliceGrid.around(scans[last].view, scans[last].head, settings)
    weights = {contrast: replace(grid, head=scan.head).head_weight() for contrast, scan in scans.items()}
    channels = {name: network_slices(scan, scales[name], grid, weights[name]) for name, scan in scans.items()}
    shared = np.minimum.reduce(list(weights.values())).sum(axis=(1, 2))
    mean = np.mean([weight.sum(axis=(1, 2)) for weight in weights.values()], axis=0)
    usable = np.flatnonzero((shared >= LEAST_OVERLAP * mean) & (shared * settings.pixel_mm**2 >= LEAST_HEAD_MM2))
    channels[HEAD] = weights[last]
    if simulated:
        in_medians = {contrast: (channels[contrast] + 1) * MR_WINDOW / 2 for contrast in scans}
        channels |= tissue_maps(in_medians, weights[last] > 0.5, grid.spacing)
    return CaseSlices(channels, usable.tolist(), grid.neighbour_step)


def slice_label_map(labels: sitk.Image, settings: Preprocessing, seed: int) -> list[CaseSlices]:
    """The stacks that the simulator makes of a FreeSurfer-style label map, posed at random from the `seed`."""
    from mrsynth.training.simulation.label_maps import label_stacks

    # Only the axes are reordered, to superior, posterior, left: labels must never be interpolated.
    upright = sitk.DICOMOrient(labels, "LPS")
    stacks = label_stacks(sitk.GetArrayFromImage(upright), upright.GetSpacing()[::-1], settings, seed)
    return [CaseSlices(channels) for channels in stacks]
