"""How close one synthetic image is to an acquired one, and where it is wrong."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration, calibrate
from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress, part, silent
from mrsynth.evaluation.case.alignment import ALIGNED, AUTO, find_alignment
from mrsynth.evaluation.case.checks import Mismatch, contrast_mismatch, contrast_of, in_hounsfield_units, own_mark
from mrsynth.evaluation.case.pair import ImagePair, scale_for
from mrsynth.evaluation.case.reference import AcquiredScan
from mrsynth.evaluation.metrics.image import METRICS, Figures, metrics_in
from mrsynth.evaluation.metrics.lesion_contrast import Lesion
from mrsynth.evaluation.metrics.scales import CT_WINDOW_LEVELS, Window
from mrsynth.evaluation.reports.case import notebook_view
from mrsynth.reporting.tables import Table
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic, provenance_of

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer


@dataclass(frozen=True)
class Evaluation:
    """One synthetic image, scored. In a notebook it shows as a picture and a table."""

    figures: dict[str, Figures]  # by region
    lesions: list[Lesion]  # in the user's masks
    alignment: str
    warnings: tuple[str, ...]
    transform: sitk.Transform = field(repr=False)  # from synthetic points to those of the acquired input, in LPS
    synthetic: sitk.Image = field(repr=False)
    source: sitk.Image | None = field(repr=False)
    pair: ImagePair = field(repr=False)

    @property
    def scale(self) -> str:
        """What the figures are measured in, as a phrase."""
        return self.pair.scale.text

    @property
    def unit(self) -> str:
        """Of the MAE and of `difference`: "grey levels" or "HU"."""
        return self.pair.scale.unit

    @property
    def colour_range(self) -> float:
        """The size of `difference` at which its colours should saturate."""
        return self.pair.scale.colour_range

    @property
    def window(self) -> Window:
        """The values that are black and white, in both `synthetic` and `acquired`."""
        return self.pair.window

    @cached_property
    def acquired(self) -> sitk.Image:
        """The acquired scan as float32, on the synthetic image's grid and in its units."""
        scan = self.pair.acquired
        matched = sitk.ShiftScale(scan.image, 0, 1 if scan.is_ct else self.window[1] / scan.window[1])
        if mark := provenance_of(scan.image):
            mark_synthetic(matched, mark)
        return matched

    @cached_property
    def difference(self) -> sitk.Image:
        """Synthetic minus acquired, as float32 on the synthetic image's grid. It is 0 where one was not scanned."""
        errors = np.empty(self.pair.synthetic.shape, np.float32)
        for index in range(len(errors)):
            errors[index] = self.pair.difference((index,))
        image = self.pair.acquired.view.restore(errors)
        mark = provenance_of(self.synthetic) or UNKNOWN
        mark_synthetic(image, replace(mark, kind="difference", identity=mark.identity or "unknown", fingerprint=""))
        return image

    @cached_property
    def heights(self) -> list[float]:
        """The superior coordinate of each axial slice, in mm."""
        return self.pair.acquired.heights()

    @property
    def metrics(self) -> list[str]:
        """The fields of `Figures` that apply to this case, the main ones first."""
        return metrics_in(figures.metrics() for figures in self.figures.values())

    def table(self) -> Table:
        """One row for each region. The last column gives the scale."""
        columns = {name: METRICS[name] for name in self.metrics} | {"voxels": "Voxels"}
        if "rmae" in columns:
            columns["below_floor"] = "Below floor"
        return ["Region", *columns.values(), "Scale"], [
            [region, *(getattr(figures, name) for name in columns), self.scale]
            for region, figures in self.figures.items()
        ]

    def slice_errors(self, region: str = "head") -> list[tuple[float, float]]:
        """The height in mm, and the MAE, of each slice that the `region` reaches."""
        return [(self.heights[index], mae) for index, mae in self.figures[region].slice_mae.items()]

    def _repr_html_(self) -> str:
        return notebook_view(self)


def evaluate_images(
    synthetic: sitk.Image,
    acquired: sitk.Image,
    source: sitk.Image | None = None,
    *,
    alignment: str | sitk.Transform = AUTO,
    brain: bool = False,
    masks: Mapping[str, sitk.Image] | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Evaluation:
    """Check that two images belong together, align them, match their scales and measure the difference.

    The arguments are those of `mrsynth.evaluate`, as images; `alignment` may also be a transform.
    """
    progress(0, "Finding the head and the brain")
    mark, scan = provenance_of(synthetic), calibrate(acquired, contrast_of(synthetic).modality)
    if mark and mark.kind != "image":
        raise MRSynthError(f"The synthetic volume is a map of {mark.kind}. Give the synthetic image itself.")
    warnings = [mismatch.enforce(force) for mismatch in _mismatches(synthetic, scan)]
    drawn = None
    with suppress(MRSynthError):  # a model that draws no head is scored all the same
        drawn = calibrate(synthetic, scan.modality)
    fixed = (drawn or synthetic) if source is None else source
    found = find_alignment(fixed, scan, alignment, brain, part(progress, 0.1, 0.35), force=force)
    progress(0.35, "Resampling")
    if drawn and not own_mark(synthetic):  # another tool's image is calibrated like any scan
        synthetic = drawn.image
    on_grid = AcquiredScan(scan, synthetic, found.transform, drawn.head if drawn else None, masks)
    scale = scale_for(on_grid.is_ct, not scan.windowed and in_hounsfield_units(synthetic, drawn))
    view = AxialView.of(synthetic)
    # An array view does not keep its image alive, and the resampling of an oblique one has no other owner.
    pair = ImagePair(view.voxels if view.stored is synthetic else view.voxels.copy(), on_grid, scale)
    figures, lesions = pair.score(part(progress, 0.55, 1))
    warnings += [*(mark or UNKNOWN).warnings, *found.warnings]
    warnings += [
        f"The region '{name}' has no voxels that both scans cover." for name in figures if not figures[name].voxels
    ]
    if pair.scale is CT_WINDOW_LEVELS and scan.windowed:
        warnings.append("The acquired CT was saved with a window, so the figures are not in Hounsfield units.")
    return Evaluation(figures, lesions, found.text, tuple(warnings), found.transform, synthetic, source, pair)


def cycle_check(
    source: sitk.Image, synthetic: sitk.Image, reverse: "Synthesizer", progress: Progress = silent
) -> Evaluation:
    """Take `synthetic` back through the model's `reverse` generator, and score the result against its `source`.

    In the result, `synthetic` is the rebuilt source, and `acquired` the real one.
    """
    rebuilt = reverse(synthetic, force=True, progress=part(progress, 0, 0.7)).image
    # That the input was synthetic is the point here, not a warning.
    inherited = (provenance_of(synthetic) or UNKNOWN).warnings
    mark_synthetic(rebuilt, replace(provenance_of(rebuilt) or UNKNOWN, warnings=inherited))
    return evaluate_images(rebuilt, source, alignment=ALIGNED, force=True, progress=part(progress, 0.7, 1))


def _mismatches(synthetic: sitk.Image, acquired: Calibration) -> list[Mismatch]:
    if provenance_of(acquired.image):
        remedy = "Give the synthetic image first and the acquired scan second"
        return [Mismatch("The acquired scan is itself synthetic, so figures say nothing of accuracy.", remedy)]
    cause = contrast_mismatch(synthetic, acquired)
    return [Mismatch(cause, "Give two images of one contrast")] if cause else []
