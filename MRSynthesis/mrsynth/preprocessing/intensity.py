"""The intensity scales, fitted to a scan: from its voxels to a network's slices, and from a network's to a result."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.calibration.quality.noise import denoised
from mrsynth.core.scales import (
    BRAIN_HU,
    CT_WINDOW_HU,
    MR_UNIT,
    MR_WINDOW,
    CompandedWindow,
    IntensityScale,
    Window,
)
from mrsynth.core.threads import by_chunks
from mrsynth.preprocessing.cupping import cupping_hu
from mrsynth.preprocessing.grid import SliceGrid

CT_NOISE_HU = 4.5  # noisier slices are blurred
SOFT_TISSUE_HU = (4.0, 76.0)  # where noise is measured
AIR_HU = (-900, -250)  # all air, and none; streaks take fat down to about the second
BRAIN_HU_RANGE = (24.0, 46.0)  # what tube voltages and contrast agent explain
CLIPPED_HU = 2.0  # this near to the top of a CT's window, a voxel may be bone


def network_slices(scan: Calibration, scale: IntensityScale, grid: SliceGrid, weight: np.ndarray) -> np.ndarray:
    """The `scan` on the `grid`, as a network's input or as the target that it learns: -1 where `weight` is 0."""
    window = scan_window(scale, scan)
    slices = grid.resampled(window, scan.view.voxels)
    if grid.settings.cupping and scale is IntensityScale.CT_FULL:
        cupping = replace(grid, head=scan.head).from_coarse(cupping_hu(scan))

        def flattened(chunk: slice) -> np.ndarray:
            hu = window.to_values(slices[chunk])
            return window.to_levels(hu - cupping[chunk] * (hu < scan.ceiling - CLIPPED_HU))

        by_chunks(flattened, slices)
    if scale in (IntensityScale.CT_CENTRED, IntensityScale.CT_FULL):
        low, high = scale.window.to_levels(np.array(SOFT_TISSUE_HU)).tolist()
        slices = denoised(slices, (weight > 0.99) & (slices > low) & (slices < high), CT_NOISE_HU * scale.window.slope)
    return by_chunks(lambda chunk: (slices[chunk].clip(-1, 1) + 1) * weight[chunk] - 1, slices)


def scan_window(scale: IntensityScale, scan: Calibration) -> Window:
    """The window that `scale` gives this `scan`."""
    match scale:
        case IntensityScale.CT_FULL:
            offset = scan.level - BRAIN_HU
            return CompandedWindow(scale.window.low + offset, scale.window.high + offset, brain=scan.level)
        case IntensityScale.CT_CENTRED:
            return _centred_window(scan.level)
        case IntensityScale.MR_MEDIAN:
            return Window(0, MR_WINDOW * scan.level)
        case IntensityScale.SIMPLE_8BIT:
            return Window(0, 2**16, eight_bit=True)
        case IntensityScale.ADAPTIVE_8BIT:
            return Window(0, float(sitk.GetArrayViewFromImage(scan.image).max()), eight_bit=True)
    return scale.window


def final_values(scale: IntensityScale, output: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A network's image `output` on the target `scale`, in HU or MR units; air where the head's `weight` is 0."""
    window = _target_window(scale, output, weight)

    def values(chunk: slice) -> np.ndarray:
        return (window.to_values(output[..., chunk, :, :].clip(-1, 1)) - scale.air) * weight[chunk] + scale.air

    return by_chunks(values, np.empty_like(output))


def final_errors(scale: IntensityScale, output: np.ndarray, weight: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The network's expected `error` of `output`, in the unit of `final_values`. An `error` of -1 stands for none."""
    window = _target_window(scale, output, weight)
    unit = (window.high - window.low) / 2
    return by_chunks(lambda chunk: (error[chunk].clip(-1, 1) + 1) * unit * weight[chunk], np.empty_like(error))


def tissue_share(hu: np.ndarray) -> np.ndarray:
    """0 in air, which gives no MR signal, and 1 in tissue. A network cannot tell: in its window fat is black too."""
    return np.clip((hu - AIR_HU[0]) / (AIR_HU[1] - AIR_HU[0]), 0, 1)


def _target_window(scale: IntensityScale, output: np.ndarray, weight: np.ndarray) -> Window:
    if scale.in_hounsfield_units or scale.is_windowed_ct:
        return scale.window
    if scale is IntensityScale.MR_MEDIAN:
        return replace(scale.window, high=MR_WINDOW * MR_UNIT)
    # The 8-bit scales keep the scanner's arbitrary unit, so the result's own median sets the scale.
    return Window(0, MR_UNIT / max((float(np.median(output[weight > 0.5])) + 1) / 2, 1 / 255))


def _centred_window(level: float) -> Window:
    """Brain reads several HU apart between scanners and tube voltages: more than grey differs from white.

    Those leave water at 0, so a gain corrects them. A brain beyond their range is due to an offset.
    """
    if BRAIN_HU_RANGE[0] <= level <= BRAIN_HU_RANGE[1]:
        return Window(0, CT_WINDOW_HU * level / BRAIN_HU)
    return Window(level - BRAIN_HU, level - BRAIN_HU + CT_WINDOW_HU)
