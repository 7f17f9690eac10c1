"""A synthetic image and the acquired scan, on one grid and one scale."""

from dataclasses import replace

import numpy as np

from mrsynth.core.progress import Progress, silent
from mrsynth.evaluation.case.reference import AcquiredScan, Where
from mrsynth.evaluation.metrics.image import Figures, Images, difference, measure
from mrsynth.evaluation.metrics.lesion_contrast import Lesion, lesion_contrast
from mrsynth.evaluation.metrics.scales import CT_WINDOW_LEVELS, HOUNSFIELD, MR_LEVELS, Scale, Window, grey_levels

BONE_WINDOW_HU = (-500.0, 1500.0)  # shows air, soft tissue and bone


def scale_for(is_ct: bool, all_in_hu: bool) -> Scale:
    """A CT is scored in Hounsfield units only if every image has them, and otherwise within the brain window."""
    return MR_LEVELS if not is_ct else HOUNSFIELD if all_in_hu else CT_WINDOW_LEVELS


def shown_window(acquired: AcquiredScan, scale: Scale) -> Window:
    """The window in which pictures show the `acquired` scan when it is scored on that `scale`."""
    return BONE_WINDOW_HU if scale is HOUNSFIELD else acquired.window


class ImagePair:
    """Gives any part of the two on demand, so that no second copy of a volume is held.

    Args:
        synthetic: The synthetic voxels, laid out like those of `acquired`.
        acquired: The acquired scan on their grid.
        scale: What the figures are measured in.
    """

    def __init__(self, synthetic: np.ndarray, acquired: AcquiredScan, scale: Scale) -> None:
        self.synthetic, self.acquired, self.scale = synthetic, acquired, scale
        self.window = BONE_WINDOW_HU if scale is HOUNSFIELD else acquired.window_of(synthetic)

    def values(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        """The synthetic and the acquired values on the scale, in the part `where`. Both are air where not scanned."""
        ours, theirs = self.synthetic[where], self.acquired.view.voxels[where]
        if self.scale is HOUNSFIELD:  # scanners pad with values far below air
            ours, theirs = np.array(ours, np.float32, order="C"), np.maximum(theirs, HOUNSFIELD.low, order="C")
        else:
            ours, theirs = grey_levels(ours, self.window), grey_levels(theirs, self.acquired.window)
        unscanned = self.acquired.flags[where] == 0
        if unscanned.any():
            ours[unscanned] = theirs[unscanned] = self.scale.low
        return ours, theirs

    def difference(self, where: Where) -> np.ndarray:
        """Synthetic minus acquired on the scale, in the part `where`."""
        return difference(*self.values(where))

    def score(self, progress: Progress = silent) -> tuple[dict[str, Figures], list[Lesion]]:
        """The figures by region, and the lesions in the user's masks."""

        def read(slab: slice) -> Images:
            return *self.values(slab), self.acquired.regions(slab)

        figures = measure(read, len(self.synthetic), self.scale, progress)
        kept, lesions = lesion_contrast(self.synthetic, self.acquired, self.scale)
        return {name: replace(one, contrast_kept=kept.get(name)) for name, one in figures.items()}, lesions
