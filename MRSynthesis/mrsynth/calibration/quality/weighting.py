"""How fluid looks in an MR, which tells T2 from T1 and FLAIR, and all three from proton density."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import reached, within


@dataclass(frozen=True)
class Fluid:
    """Measured in the upper brain."""

    tail: float  # positive if fluid is bright: how much further thin structures reach up than down
    darkest: float  # the 2nd percentile, over what deep brain reads
    brightest: float  # the 98th
    short: bool  # there were few slices to go by

    @property
    def is_flat(self) -> bool:
        """Whether fluid is neither bright nor dark, as on a proton-density image."""
        return not self.short and limit.FLAT_FLUID[0] < self.darkest and self.brightest < limit.FLAT_FLUID[1]

    def contradicts(self, bright: bool, *, plainly: bool = False) -> bool:
        """Whether fluid is dark though it should be `bright`, or the reverse; with `plainly`, beyond doubt."""
        margin = limit.SHORT_MARGIN * self.short
        if self.is_flat:
            return False
        if bright:
            return self.tail < (limit.PLAINLY_DARK_TAIL if plainly else limit.DARK_TAIL) - margin
        # Enhanced vessels are thin and bright too, but beside them fluid is still dark.
        least = limit.PLAINLY_BRIGHT_TAIL if plainly and self.darkest <= limit.DIM_FLUID else limit.BRIGHT_TAIL
        return self.darkest > limit.DARK_FLUID and self.tail > least + margin


def measure_fluid(head: Head, unit: float) -> Fluid:
    """Of an MR's `head`, whose voxels start at zero and have this `unit`."""
    upper = head.upper_slices()
    voxels, deep = head.voxels[upper], head.deep(upper)
    # The front may hold the orbits' fat, which is bright in every contrast.
    rows = reached(deep, 1)
    deep[:, : rows[len(rows) // 3]] = False
    side = 2 * round(limit.DETAIL_MM / head.pixel_mm / 2 - 0.25) + 1
    detail = voxels - ndimage.uniform_filter(voxels, (1, max(side, 3), max(side, 3)))
    low, middle, high = np.percentile(detail[deep], [3, 50, 97]).tolist()
    median = float(np.median(voxels[deep]))
    brain = median if within(median / unit, limit.DEEP_BRAIN) else unit
    darkest, quartile, brightest = (np.percentile(voxels[deep], [2, 25, 98]) / brain).tolist()
    tail = (high + low - 2 * middle) / max(high - low, 1e-30)
    # Wide ventricles are no thin structures, but with nothing on the other side they leave no doubt.
    is_dark = darkest < limit.DARK_FLUID or quartile < limit.DIM_FLUID
    if darkest < limit.BLACK_FLUID or (is_dark and brightest < limit.BRIGHT_LESION):
        tail += limit.WIDE_DARK_TAIL
    elif darkest > limit.DIM_FLUID and (brightest > limit.BRIGHT_FLUID or median > limit.BRIGHT_LESION * unit):
        tail += limit.WIDE_BRIGHT_TAIL
    return Fluid(tail, darkest, brightest, head.is_short)


def fluid_phrase(bright: bool) -> str:
    """Words for fluid that is `bright`, or not."""
    return "bright, as on T2" if bright else "dark, as on T1 or FLAIR"
