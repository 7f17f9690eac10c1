"""How close a synthetic volume is to an acquired one, and where it is wrong."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from mrsynth.evaluation.alignment import ALIGNED, find_alignment
from mrsynth.evaluation.metrics import METRICS, RANGE, Figures, difference, measure
from mrsynth.evaluation.reference import Reference
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.head import guess_contrast
from mrsynth.progress import Progress, part, silent
from mrsynth.synthesis.suitability import CLEAR_TAIL, describe_source
from mrsynth.tables import Table
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic, provenance_of

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

BRIGHT_FLUID = {"t1": False, "flair": False, "t2": True}
DIFFERENCE_RANGE = RANGE / 2  # colours for a difference saturate here, the same for every case


@dataclass(frozen=True)
class Comparison:
    """The volumes are float32, on the synthetic one's grid."""

    synthetic: sitk.Image = field(repr=False)
    acquired: sitk.Image = field(repr=False)  # aligned, in the synthetic volume's units
    difference: sitk.Image = field(repr=False)  # synthetic minus acquired, in grey levels; 0 where one has no data
    window: tuple[float, float]  # the values of both that are grey levels 0 and 255
    transform: sitk.Transform = field(repr=False)  # from synthetic points to those of the acquired input, in LPS
    alignment: str
    scale: str
    figures: dict[str, Figures]  # by region
    heights: list[float] = field(repr=False)  # mm superior, of each axial slice
    warnings: tuple[str, ...]

    def table(self) -> Table:
        """One row for each region."""
        return ["Region", *METRICS.values(), "Voxels", "Below floor", "Scale"], [
            [region, *figures.metrics().values(), figures.voxels, figures.below_floor, self.scale]
            for region, figures in self.figures.items()
        ]

    def slice_errors(self, region: str = "head") -> list[tuple[float, float]]:
        """Height in mm, and MAE, of each slice that the region reaches."""
        return [(self.heights[index], mae) for index, mae in self.figures[region].slice_mae.items()]


def compare_images(
    synthetic: sitk.Image,
    acquired: sitk.Image,
    source: sitk.Image | None = None,
    *,
    alignment: str | sitk.Transform = "rigid",
    brain: bool = False,
    masks: Mapping[str, sitk.Image] | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Align `acquired`, match the intensity scales, and measure the difference.

    `alignment` is as `find_alignment` takes it. Given the `source`, registration aims at that, so that the model's
    faults cannot steer it. `masks` lie in the synthetic volume's space; one on the acquired grid moves with that.
    """
    found = find_alignment(synthetic if source is None else source, acquired, alignment, brain, part(progress, 0, 0.3))
    progress(0.3, "Finding the head and the brain")
    reference = Reference(acquired, contrast_of(synthetic), synthetic, found.transform, masks)
    view = AxialView.of(synthetic)
    figures, error_image = _measured(view, reference, part(progress, 0.45, 0.95))
    provenance = provenance_of(synthetic) or UNKNOWN
    mark_synthetic(error_image, replace(provenance, kind="difference", fingerprint=""))
    window, (zero, top) = reference.window_of(view.voxels), reference.window
    matched = sitk.ShiftScale(reference.image, -zero, window[1] / (top - zero))
    warnings = [*provenance.warnings, *found.warnings]
    warnings += [
        f"The region '{name}' has no voxels that both scans cover." for name in figures if not figures[name].voxels
    ]
    if acquired_mark := provenance_of(acquired):
        mark_synthetic(matched, acquired_mark)
        warnings.append("The reference is itself synthetic, so these figures say nothing of accuracy.")
    return Comparison(
        synthetic, matched, error_image, window, found.transform, found.text, reference.scale, figures,
        reference.heights(), tuple(warnings),
    )  # fmt: skip


def _measured(synthetic: AxialView, reference: Reference, progress: Progress) -> tuple[dict[str, Figures], sitk.Image]:
    """The figures and the difference map, from one pass over the slices."""
    errors = np.empty(synthetic.voxels.shape, np.float32)

    def recorded_slices() -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
        for index, (ours, theirs, regions) in enumerate(reference.slices(synthetic.voxels)):
            progress(index / len(errors), "Measuring")
            errors[index] = difference(ours, theirs)
            yield ours, theirs, regions

    return measure(recorded_slices()), synthetic.restore(errors)


def cycle_check(
    source: sitk.Image, synthetic: sitk.Image, reverse: "Synthesizer", progress: Progress = silent
) -> Comparison:
    """Take `synthetic` back through the model's reverse generator, and compare the result with `source`.

    In the result, `synthetic` is the rebuilt source, and `acquired` the real one.
    """
    rebuilt = reverse(synthetic, force=True, progress=part(progress, 0, 0.7)).image
    # That the input was synthetic is the point here, not a warning.
    inherited = (provenance_of(synthetic) or UNKNOWN).warnings
    mark_synthetic(rebuilt, replace(provenance_of(rebuilt) or UNKNOWN, warnings=inherited))
    return compare_images(rebuilt, source, alignment=ALIGNED, progress=part(progress, 0.7, 1))


def contrast_of(synthetic: sitk.Image) -> str:
    provenance = provenance_of(synthetic)
    return provenance.contrast if provenance else guess_contrast(synthetic)


def contrast_doubt(synthetic: sitk.Image, acquired: sitk.Image) -> str:
    """Why `acquired` seems, by its voxels, to be of another contrast than `synthetic`; empty if it does not."""
    wanted = contrast_of(synthetic)
    if wanted == "mr" and (bright := _fluid_is_bright(synthetic)) is not None:  # unmarked, so its voxels must tell
        wanted = "t2" if bright else "t1"
    return doubt_about(acquired, wanted)


def doubt_about(acquired: sitk.Image, wanted: str) -> str:
    """The same, against the name of a contrast."""
    is_ct = guess_contrast(acquired) == "ct"
    if wanted == "ct":
        return "" if is_ct or provenance_of(acquired) else "The acquired scan is not a CT, but the synthetic one is."
    if is_ct:
        return f"The acquired scan is a CT, but the synthetic one is {wanted.upper()}."
    if wanted not in BRIGHT_FLUID or _fluid_is_bright(acquired) in (BRIGHT_FLUID[wanted], None):
        return ""
    seen = "dark, as on T1 or FLAIR" if BRIGHT_FLUID[wanted] else "bright, as on T2"
    return f"In the acquired scan fluid looks {seen}, unlike in the synthetic {wanted.upper()}."


def _fluid_is_bright(image: sitk.Image) -> bool | None:
    tail = describe_source(image, "mr")["tail"]
    return tail > 0 if abs(tail) > CLEAR_TAIL / 2 else None
