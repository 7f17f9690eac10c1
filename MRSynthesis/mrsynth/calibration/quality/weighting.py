"""How fluid looks in an MR, which tells T2 from T1 and FLAIR, and all three from proton density."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mrsynth.calibration.head import Head

DETAIL_MM = 9.0  # sulci and most of a ventricle's horns are thinner; a tumour or its oedema is not
# In whole T2 scans `Fluid.tail` is 0.11 or more. In T1 and FLAIR it is 0 or less, unless contrast agent shows vessels.
BRIGHT_TAIL, DARK_TAIL = 0.08, 0.03
PLAINLY_BRIGHT_TAIL, PLAINLY_DARK_TAIL = 0.2, -0.03
SHORT_MARGIN = 0.15  # a few slices through the orbits or the vertex can mislead, so they must show more


@dataclass(frozen=True)
class Fluid:
    """Measured in the upper brain."""

    tail: float  # positive if fluid is bright: how much further thin structures reach up than down
    darkest: float  # the 2nd percentile, over the median
    brightest: float  # the 98th
    short: bool  # there were few slices to go by

    @property
    def is_flat(self) -> bool:
        """Whether fluid is neither bright nor dark, as on a proton-density image."""
        return not self.short and self.brightest < 1.5 and self.darkest > 0.72

    def contradicts(self, bright: bool, *, plainly: bool = False) -> bool:
        """Whether fluid is dark though it should be `bright`, or the reverse; with `plainly`, beyond doubt."""
        margin = SHORT_MARGIN * self.short
        if self.is_flat:
            return False
        if bright:
            return self.tail < (PLAINLY_DARK_TAIL if plainly else DARK_TAIL) - margin
        # Enhanced vessels are thin and bright too, but beside them fluid is still dark.
        if self.darkest > 0.62 or not plainly:
            return self.darkest > 0.45 and self.tail > BRIGHT_TAIL + margin
        return self.darkest > 0.45 and self.tail > PLAINLY_BRIGHT_TAIL + margin


def measure_fluid(head: Head) -> Fluid:
    """Of an MR's `head`, whose voxels start at zero."""
    upper = head.upper_slices()
    voxels, deep = head.voxels[upper], head.deep(upper)
    # The front may hold the orbits' fat, which is bright in every contrast.
    rows = np.flatnonzero(deep.any(axis=(0, 2)))
    deep[:, : rows[len(rows) // 3]] = False
    side = 2 * round(DETAIL_MM / head.pixel_mm / 2 - 0.25) + 1
    detail = voxels - ndimage.uniform_filter(voxels, (1, max(side, 3), max(side, 3)))
    low, middle, high = np.percentile(detail[deep], [3, 50, 97]).tolist()
    darkest, median, brightest = np.percentile(voxels[deep], [2, 50, 98]).tolist()
    darkest, brightest = (value / max(median, 1e-30) for value in (darkest, brightest))
    tail = (high + low - 2 * middle) / max(high - low, 1e-30)
    # Wide ventricles are no thin structures, but with nothing on the other side they leave no doubt.
    if darkest < (0.42 if brightest < 1.7 else 0.3):
        tail -= 0.15
    elif darkest > 0.6 and brightest > 2.3:
        tail += 0.3
    return Fluid(tail, darkest, brightest, head.is_short)


def fluid_phrase(bright: bool) -> str:
    """Words for fluid that is `bright`, or not."""
    return "bright, as on T2" if bright else "dark, as on T1 or FLAIR"
