"""Intensity scales: between a volume's own values and a network's levels, which run from -1 to 1.

They work on numpy's arrays and on torch's tensors alike, and import neither, so any process can use them.
"""

import math
import sys
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from mrsynth.core.contrasts import CT, MR

BRAIN_HU = 33.0  # where calibration puts the brain
CT_WINDOW_HU = 80.0  # the brain window, from 0
MR_WINDOW = 4.0  # from 0, in medians of the head's interior: room for fat and fluid
MR_UNIT = 1000.0  # in synthetic MR, air is 0 and the median of a typical head's interior is this
KNEE_HU = 50.0  # this far from the brain's level, the curve of `CompandedWindow` starts to flatten


@dataclass(frozen=True)
class Window:
    """Maps `low` to -1 and `high` to 1, in 256 steps if it is `eight_bit`."""

    low: float
    high: float
    eight_bit: bool = False

    @property
    def slope(self) -> float:
        """Levels for each unit of the values, in the brain."""
        return 2 / (self.high - self.low)

    def to_levels(self, values: Any, limit: float = 1.0) -> Any:
        """Floating-point `values` as levels, clipped to plus and minus `limit`."""
        levels = values - self.low
        if self.eight_bit:
            levels = _library(levels).floor(levels * (256 / (self.high - self.low)))
        levels *= 2 / 255 if self.eight_bit else self.slope
        levels -= 1
        return levels.clip(-limit, limit)

    def to_values(self, levels: Any) -> Any:
        return self.low + (levels + 1) * ((self.high - self.low) / 2)


@dataclass(frozen=True)
class CompandedWindow(Window):
    """Straight near the `brain` and logarithmic far from it. So one channel tells grey from white matter, and also
    air from fat, blood from bone, and bone from metal."""

    brain: float = BRAIN_HU

    @property
    def slope(self) -> float:
        return self._gain / KNEE_HU

    def to_levels(self, values: Any, limit: float = 1.0) -> Any:
        """From -1 to 1, whatever the `limit`: the curve has left room for noise."""
        library = _library(values)
        knees = values.clip(self.low, self.high) - self.brain
        knees *= 1 / KNEE_HU
        # asinh, written out because numpy vectorises its own only on processors with AVX-512.
        levels = library.log(library.sqrt(knees * knees + 1) + knees)
        levels *= self._gain
        levels += self._brain_level
        return levels

    def to_values(self, levels: Any) -> Any:
        return self.brain + KNEE_HU * _library(levels).sinh((levels - self._brain_level) / self._gain)

    @property
    def _gain(self) -> float:
        return 2 / (self._curve(self.high) - self._curve(self.low))

    @property
    def _brain_level(self) -> float:
        return -1 - self._gain * self._curve(self.low)

    def _curve(self, hu: float) -> float:
        return math.asinh((hu - self.brain) / KNEE_HU)


class IntensityScale(StrEnum):
    """How a model sees one of its sources or targets. `preprocessing.intensity` fits each to a scan."""

    CT_WINDOW = "ct-window"  # the brain window
    CT_CENTRED = "ct-centred"  # the same, with the scan's brain brought to BRAIN_HU
    CT_FULL = "ct-full"  # all of a CT's range, companded, and centred likewise
    CT_HU = "ct-hu"  # all of it, straight
    MR_MEDIAN = "mr-median"
    SIMPLE_8BIT = "simple-8bit"  # the T1/T2 paper's conversions: of 16 bits,
    ADAPTIVE_8BIT = "adaptive-8bit"  # and of the scan's own range

    @property
    def in_hounsfield_units(self) -> bool:
        """Whether it holds all of a CT's range. A synthetic CT on any other scale is not in HU."""
        return self in (IntensityScale.CT_HU, IntensityScale.CT_FULL)

    @property
    def is_windowed_ct(self) -> bool:
        return self in (IntensityScale.CT_WINDOW, IntensityScale.CT_CENTRED)

    @property
    def air(self) -> float:
        """What air reads in a synthetic image. In a windowed CT it is 0, as in MR."""
        return CT.air if self.in_hounsfield_units else MR.air

    @property
    def window(self) -> Window:
        """That of a standard scan: a CT in HU whose brain reads BRAIN_HU, or an MR in medians of its interior."""
        if self is IntensityScale.CT_FULL:
            return CompandedWindow(CT.air, 3071.0)
        if self is IntensityScale.CT_HU:
            return Window(CT.air, 3000.0)
        return Window(0.0, CT_WINDOW_HU if self.is_windowed_ct else MR_WINDOW)


CT_SOURCE_SCALES = (IntensityScale.CT_WINDOW, IntensityScale.CT_CENTRED, IntensityScale.CT_FULL)
CT_TARGET_SCALES = (IntensityScale.CT_WINDOW, IntensityScale.CT_HU)
MR_SCALES = (IntensityScale.MR_MEDIAN, IntensityScale.SIMPLE_8BIT, IntensityScale.ADAPTIVE_8BIT)


def _library(array: Any) -> Any:
    """numpy or torch, whichever made the `array`."""
    return sys.modules[type(array).__module__.partition(".")[0]]
