"""How close one synthetic image is to an acquired one, and where it is wrong."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from mrsynth.core.progress import Progress, silent
from mrsynth.evaluation.case.lesion_contrast import lesion_contrast
from mrsynth.evaluation.case.reference import Reference
from mrsynth.evaluation.metrics.image import Images, difference, measure, metrics_in
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, Scale, grey_levels
from mrsynth.reporting.pictures import Where
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic, provenance_of


class CaseScores:
    """A `synthetic` image, scored on one `scale` against the `reference`, which is checked, aligned and masked.

    Attributes:
        figures: The metrics, by region.
        lesions: Those in the user's masks.
        unit: Of the MAE and of `difference`: "grey levels" or "HU".
        window: The values that are black and white, in both `synthetic` and `acquired`.
        alignment: How the acquired scan was aligned, as a phrase.
        transform: From synthetic points to those of the acquired scan as it was given, in LPS.
    """

    def __init__(self, synthetic: sitk.Image, reference: Reference, scale: Scale, progress: Progress = silent) -> None:
        self.synthetic, self.view, self.reference = synthetic, AxialView.of(synthetic), reference
        self.scale, self.unit, self.warnings = scale, scale.unit, reference.warnings
        self.alignment, self.transform = reference.alignment.text, reference.alignment.transform
        self.window = reference.shown_window(scale) if reference.is_ct else reference.window_of(self.view.voxels)
        measured = measure(self._with_regions, len(self.view.voxels), scale, progress)
        kept, self.lesions = lesion_contrast(self.view.voxels, reference, scale)
        self.figures = {name: replace(metrics, contrast_kept=kept.get(name)) for name, metrics in measured.items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(figures={self.figures}, warnings={self.warnings})"

    @cached_property
    def acquired(self) -> sitk.Image:
        """The acquired scan as float32, on the synthetic image's grid and in its units."""
        scan = self.reference
        matched = sitk.ShiftScale(scan.image, 0, 1 if scan.is_ct else self.window[1] / scan.window[1])
        if mark := provenance_of(scan.image):
            mark_synthetic(matched, mark)
        return matched

    @cached_property
    def difference(self) -> sitk.Image:
        """Synthetic minus acquired, as float32 on the synthetic image's grid. It is 0 where one was not scanned."""
        errors = np.empty(self.view.voxels.shape, np.float32)
        for index in range(len(errors)):
            errors[index] = self.difference_in((index,))
        image, mark = self.reference.view.restore(errors), provenance_of(self.synthetic) or UNKNOWN
        mark = replace(mark, kind="difference", identity=mark.identity or "unknown", fingerprint="")
        mark_synthetic(image, replace(mark, warnings=self.warnings))
        return image

    @property
    def metric_names(self) -> list[str]:
        """The fields of `Metrics` that apply to this case, the main ones first."""
        return metrics_in(metrics.as_dict() for metrics in self.figures.values())

    def slice_errors(self, region: str = "head") -> list[tuple[float, float]]:
        """The superior coordinate in mm, and the MAE, of each axial slice that the `region` reaches."""
        heights = self.reference.heights()
        return [(heights[index], mae) for index, mae in self.figures[region].slice_mae.items()]

    def difference_in(self, where: Where) -> np.ndarray:
        """Synthetic minus acquired on the scale, in the part `where`."""
        return difference(*self._values(where))

    def _with_regions(self, slab: slice) -> Images:
        return *self._values(slab), self.reference.regions(slab)

    def _values(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        """Both images on the scale, and air where not scanned. Only a part, so that no volume is held twice."""
        ours, theirs = self.view.voxels[where], self.reference.view.voxels[where]
        if self.scale == HOUNSFIELD:  # scanners pad with values far below air
            ours, theirs = np.array(ours, np.float32, order="C"), np.maximum(theirs, HOUNSFIELD.low, order="C")
        else:
            ours, theirs = grey_levels(ours, self.window), grey_levels(theirs, self.reference.window)
        unscanned = self.reference.flags[where] == 0
        if unscanned.any():
            ours[unscanned] = theirs[unscanned] = self.scale.low
        return ours, theirs
