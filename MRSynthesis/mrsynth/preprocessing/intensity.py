"""Intensity scales: between a volume's own values and the network's -1 to 1."""

from dataclasses import dataclass

import numpy as np

from mrsynth.errors import MRSynthError
from mrsynth.models.description import MR_UNIT
from mrsynth.preprocessing.head import Head

CT_WINDOW_HU = 80.0  # from 0
CT_NOISE_HU = 4.5
AIR_HU = (-900, -250)  # all air, and none; streaks take fat down to about the second
BRAIN_HU = 33.0
BRAIN_HU_RANGE = (24.0, 46.0)
MR_WINDOW = 4.0  # from 0, in medians of the head's interior: room for fat and fluid


@dataclass(frozen=True)
class Window:
    """Maps `low` to -1 and `high` to 1."""

    low: float
    high: float
    eight_bit: bool = False
    noise_limit: float = 0.0  # in the network's units; noisier slices are blurred. 0 for none

    def apply(self, values: np.ndarray, limit: float = 1.0) -> np.ndarray:
        """A new float32 array, clipped to plus and minus `limit`."""
        scaled = np.subtract(values, self.low, dtype=np.float32, order="C")
        if self.eight_bit:
            scaled = np.floor(scaled * np.float32(256 / (self.high - self.low)))
        scaled *= 2 / (255 if self.eight_bit else self.high - self.low)
        scaled -= 1
        return scaled.clip(-limit, limit, out=scaled)


def source_window(scale: str, head: Head) -> Window:
    """The window that `scale` gives this volume."""
    if scale == "ct-window":
        return Window(0, CT_WINDOW_HU)
    if scale == "simple-8bit":
        return Window(0, 2**16, eight_bit=True)
    if scale == "adaptive-8bit":
        return Window(0, float(head.voxels.max()), eight_bit=True)
    if scale == "ct-centred":
        # Brain reads several HU apart between scanners and tube voltages: more than grey differs from white.
        interior = head.calm_voxels[head.interior()]
        brain = interior[(interior > 15) & (interior < 60)]
        level = np.clip(_middle(brain), *BRAIN_HU_RANGE) if brain.size else BRAIN_HU
        return Window(0, CT_WINDOW_HU * float(level) / BRAIN_HU, noise_limit=2 * CT_NOISE_HU / CT_WINDOW_HU)
    # Magnitude MR starts at zero. A standardised copy does not, and its background shows where zero went.
    zero = min(0.0, float(np.percentile(head.voxels[:, ::2, ::2], 5)))
    level = float(np.median(head.voxels[head.interior()]))
    if level <= zero:
        raise MRSynthError("The head's interior holds no signal. Check that the volume is a magnitude MR image.")
    return Window(zero, zero + MR_WINDOW * (level - zero))


def output_top(scale: str, output: np.ndarray, head: np.ndarray) -> float:
    """The synthetic value of a network output of 1; that of -1 is always 0."""
    if scale.startswith("ct"):
        return CT_WINDOW_HU
    if scale == "mr-median":
        return MR_WINDOW * MR_UNIT
    # The 8-bit scales keep the scanner's arbitrary unit, so the result's own median sets the scale.
    return MR_UNIT / max((float(np.median(output[head])) + 1) / 2, 1 / 255)


def tissue_share(hu: np.ndarray) -> np.ndarray:
    """0 in air, which gives no MR signal, and 1 in tissue. A network cannot tell: in its window fat is black too."""
    return np.clip((hu - AIR_HU[0]) / (AIR_HU[1] - AIR_HU[0]), 0, 1)


def _middle(values: np.ndarray) -> float:
    """The mean of the middle half, which unlike a median is not confined to whole HU."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4].mean())
