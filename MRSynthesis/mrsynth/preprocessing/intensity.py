"""Intensity scales: between a volume's own values and the network's -1 to 1."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.core import companding
from mrsynth.core.companding import BRAIN_HU
from mrsynth.core.contrasts import CT, MR
from mrsynth.core.windows import CT_WINDOW_HU, MR_WINDOW
from mrsynth.models.description import CT_RANGE_HU, MR_UNIT

CT_NOISE_HU = 4.5
SOFT_TISSUE_HU = (4.0, 76.0)  # where noise is measured
AIR_HU = (-900, -250)  # all air, and none; streaks take fat down to about the second
BRAIN_HU_RANGE = (24.0, 46.0)  # what tube voltages and contrast agent explain


@dataclass(frozen=True)
class Window:
    """Maps `low` to -1 and `high` to 1."""

    low: float
    high: float
    eight_bit: bool = False
    noise_limit: float = 0.0  # in the network's units; noisier slices are blurred. 0 for none
    soft_tissue: tuple[float, float] = (-0.9, 0.9)  # in the network's units: where that noise is measured

    def apply(self, values: np.ndarray, limit: float = 1.0) -> np.ndarray:
        """A new float32 array, clipped to plus and minus `limit`."""
        scaled = np.subtract(values, self.low, dtype=np.float32, order="C")
        if self.eight_bit:
            scaled = np.floor(scaled * np.float32(256 / (self.high - self.low)))
        scaled *= 2 / (255 if self.eight_bit else self.high - self.low)
        scaled -= 1
        return scaled.clip(-limit, limit, out=scaled)

    def invert(self, levels: np.ndarray) -> np.ndarray:
        """The values that `apply` maps to `levels`."""
        return self.low + (levels + 1) * ((self.high - self.low) / 2)


@dataclass(frozen=True)
class CompandedWindow(Window):
    """Maps `low` to -1 and `high` to 1 along the curve of `companding`, whose range they must span."""

    def apply(self, values: np.ndarray, limit: float = 1.0) -> np.ndarray:
        """A new float32 array from -1 to 1, whatever the `limit`: the curve has left room for noise."""
        knees = np.subtract(values, self._centre, dtype=np.float32, order="C")
        knees.clip(self.low - self._centre, self.high - self._centre, out=knees)
        knees *= 1 / companding.KNEE_HU
        # asinh, written out because numpy vectorises its own only on processors with AVX-512.
        levels = np.square(knees)
        levels += 1
        np.sqrt(levels, out=levels)
        levels += knees
        np.log(levels, out=levels)
        levels *= companding.GAIN
        levels += companding.BRAIN_LEVEL
        return levels

    def invert(self, levels: np.ndarray) -> np.ndarray:
        return self._centre + companding.KNEE_HU * np.sinh((levels - companding.BRAIN_LEVEL) / companding.GAIN)

    @property
    def _centre(self) -> float:
        return self.low + BRAIN_HU - companding.LOWEST_HU


def source_window(scale: str, scan: Calibration) -> Window:
    """The window that `scale` gives this `scan`, as a network's input or as the target that it learns."""
    if scale == "ct-hu":
        return Window(*CT_RANGE_HU)
    if scale == "ct-full":
        return _full_window(scan.level - BRAIN_HU)
    if scale == "ct-window":
        return Window(0, CT_WINDOW_HU)
    if scale == "ct-centred":
        return _centred_window(scan.level)
    if scale == "simple-8bit":
        return Window(0, 2**16, eight_bit=True)
    if scale == "adaptive-8bit":
        return Window(0, float(sitk.GetArrayViewFromImage(scan.image).max()), eight_bit=True)
    return Window(0, MR_WINDOW * scan.level)


def air_of(scale: str) -> float:
    """What air reads in a synthetic image whose target scale is `scale`. In a windowed CT it is 0, as in MR."""
    return CT.air if scale in ("ct-hu", "ct-full") else MR.air


def final_values(scale: str, output: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A network's image `output` on the target `scale`, in HU or MR units; air where the head's `weight` is 0."""
    air = air_of(scale)
    return (_target_window(scale, output, weight).invert(output.clip(-1, 1)) - air) * weight + air


def final_errors(scale: str, output: np.ndarray, weight: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The network's expected `error` of `output`, in the unit of `final_values`. An `error` of -1 stands for none."""
    window = _target_window(scale, output, weight)
    return (error.clip(-1, 1) + 1) * ((window.high - window.low) / 2) * weight


def tissue_share(hu: np.ndarray) -> np.ndarray:
    """0 in air, which gives no MR signal, and 1 in tissue. A network cannot tell: in its window fat is black too."""
    return np.clip((hu - AIR_HU[0]) / (AIR_HU[1] - AIR_HU[0]), 0, 1)


def _target_window(scale: str, output: np.ndarray, weight: np.ndarray) -> Window:
    if scale == "ct-hu":
        return Window(*CT_RANGE_HU)
    if scale == "ct-full":  # the reverse generator of a model that takes it
        return _full_window(0)
    if scale.startswith("ct"):
        return Window(0, CT_WINDOW_HU)
    if scale == "mr-median":
        return Window(0, MR_WINDOW * MR_UNIT)
    # The 8-bit scales keep the scanner's arbitrary unit, so the result's own median sets the scale.
    return Window(0, MR_UNIT / max((float(np.median(output[weight > 0.5])) + 1) / 2, 1 / 255))


def _centred_window(level: float) -> Window:
    """Brain reads several HU apart between scanners and tube voltages: more than grey differs from white.

    Those leave water at 0, so a gain corrects them. A brain beyond their range is due to an offset.
    """
    noise_limit = 2 * CT_NOISE_HU / CT_WINDOW_HU
    if BRAIN_HU_RANGE[0] <= level <= BRAIN_HU_RANGE[1]:
        return Window(0, CT_WINDOW_HU * level / BRAIN_HU, noise_limit=noise_limit)
    return Window(level - BRAIN_HU, level - BRAIN_HU + CT_WINDOW_HU, noise_limit=noise_limit)


def _full_window(offset: float) -> Window:
    """The ct-full scale for a scan that reads `offset` too high."""
    low, high = CompandedWindow(companding.LOWEST_HU, companding.HIGHEST_HU).apply(np.array(SOFT_TISSUE_HU)).tolist()
    noise_limit = CT_NOISE_HU * companding.GAIN / companding.KNEE_HU
    return CompandedWindow(
        companding.LOWEST_HU + offset, companding.HIGHEST_HU + offset, noise_limit=noise_limit, soft_tissue=(low, high)
    )
