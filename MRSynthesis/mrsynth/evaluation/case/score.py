"""How close one synthetic image is to an acquired one, and where it is wrong."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from mrsynth.core.notices import Notice
from mrsynth.core.progress import Progress, silent
from mrsynth.evaluation.case.lesion_contrast import Lesion, lesion_contrast
from mrsynth.evaluation.case.reference import Reference
from mrsynth.evaluation.metrics.image import Images, Metrics, difference, measure, metrics_in
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, Scale, Window, grey_levels
from mrsynth.reporting.pictures import Where
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic, provenance_of


class ImagePair:
    """A `synthetic` image and the `reference` on its grid, on one `scale`.

    It gives any part of the two on demand, so that no second copy of a volume is held.
    """

    def __init__(self, synthetic: sitk.Image, reference: Reference, scale: Scale) -> None:
        self.view, self.reference, self.scale = AxialView.of(synthetic), reference, scale
        self.window = reference.shown_window(scale) if reference.is_ct else reference.window_of(self.view.voxels)

    def values(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        """The synthetic and the acquired values on the scale, in the part `where`. Both are air where not scanned."""
        ours, theirs = self.view.voxels[where], self.reference.view.voxels[where]
        if self.scale == HOUNSFIELD:  # scanners pad with values far below air
            ours, theirs = np.array(ours, np.float32, order="C"), np.maximum(theirs, HOUNSFIELD.low, order="C")
        else:
            ours, theirs = grey_levels(ours, self.window), grey_levels(theirs, self.reference.window)
        unscanned = self.reference.flags[where] == 0
        if unscanned.any():
            ours[unscanned] = theirs[unscanned] = self.scale.low
        return ours, theirs

    def with_regions(self, slab: slice) -> Images:
        return *self.values(slab), self.reference.regions(slab)

    def difference(self, where: Where) -> np.ndarray:
        """Synthetic minus acquired on the scale, in the part `where`."""
        return difference(*self.values(where))


@dataclass(frozen=True)
class CaseScores:
    """One synthetic image, scored."""

    figures: dict[str, Metrics]  # by region
    lesions: list[Lesion]  # in the user's masks
    warnings: tuple[Notice, ...]
    pair: ImagePair = field(repr=False)

    @property
    def synthetic(self) -> sitk.Image:
        return self.pair.view.original

    @property
    def alignment(self) -> str:
        """How the acquired scan was aligned, as a phrase."""
        return self.pair.reference.alignment.text

    @property
    def transform(self) -> sitk.Transform:
        """From synthetic points to those of the acquired scan as it was given, in LPS."""
        return self.pair.reference.alignment.transform

    @property
    def scale(self) -> Scale:
        return self.pair.scale

    @property
    def unit(self) -> str:
        """Of the MAE and of `difference`: "grey levels" or "HU"."""
        return self.scale.unit

    @property
    def window(self) -> Window:
        """The values that are black and white, in both `synthetic` and `acquired`."""
        return self.pair.window

    @cached_property
    def acquired(self) -> sitk.Image:
        """The acquired scan as float32, on the synthetic image's grid and in its units."""
        scan = self.pair.reference
        matched = sitk.ShiftScale(scan.image, 0, 1 if scan.is_ct else self.window[1] / scan.window[1])
        if mark := provenance_of(scan.image):
            mark_synthetic(matched, mark)
        return matched

    @cached_property
    def difference(self) -> sitk.Image:
        """Synthetic minus acquired, as float32 on the synthetic image's grid. It is 0 where one was not scanned."""
        errors = np.empty(self.pair.view.voxels.shape, np.float32)
        for index in range(len(errors)):
            errors[index] = self.pair.difference((index,))
        image, mark = self.pair.reference.view.restore(errors), provenance_of(self.synthetic) or UNKNOWN
        identity = mark.identity or "unknown"
        mark_synthetic(
            image, replace(mark, kind="difference", identity=identity, fingerprint="", warnings=self.warnings)
        )
        return image

    @property
    def metric_names(self) -> list[str]:
        """The fields of `Metrics` that apply to this case, the main ones first."""
        return metrics_in(metrics.as_dict() for metrics in self.figures.values())

    def slice_errors(self, region: str = "head") -> list[tuple[float, float]]:
        """The superior coordinate in mm, and the MAE, of each axial slice that the `region` reaches."""
        heights = self.pair.reference.heights()
        return [(heights[index], mae) for index, mae in self.figures[region].slice_mae.items()]


def score_case(synthetic: sitk.Image, reference: Reference, scale: Scale, progress: Progress = silent) -> CaseScores:
    """Score an image on the grid of the `reference`, which has been checked, aligned and masked."""
    pair = ImagePair(synthetic, reference, scale)
    measured = measure(pair.with_regions, len(pair.view.voxels), scale, progress)
    kept, lesions = lesion_contrast(pair.view.voxels, reference, scale)
    figures = {region: replace(metrics, contrast_kept=kept.get(region)) for region, metrics in measured.items()}
    return CaseScores(figures, lesions, reference.warnings, pair)
