"""The inserted-lesion test: does a model keep a finding, leave the rest alone, and invent none from noise?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.calibration import Calibration, calibrate
from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import IN_PLANE
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.lesion_test.insertions import Inserter, even_tissue
from mrsynth.volumes.axial import AxialView

if TYPE_CHECKING:  # scoring finished results needs no network
    from mrsynth.synthesis.synthesizer import Synthesizer

DIAMETERS_MM = (5, 10, 20)
FAR_MM = 20.0  # from the lesion's surface
SLAB_MM = 30.0  # only this much of the head is synthesized, which keeps the test quick
SPOT_CONTRAST, SPOT_DIAMETER_MM = 20.0, 3.0  # the first in per cent


@dataclass(frozen=True)
class Steps:
    """What is added to the source: in HU for a CT, and as a share of brain intensity for an MR."""

    low: float
    high: float
    noise: float


CT_STEPS, T2_STEPS, OTHER_MR_STEPS = Steps(-12, 35, 3), Steps(-0.45, 0.8, 0.04), Steps(-0.3, 0.45, 0.04)


@dataclass(frozen=True)
class LesionFigures:
    """Changes of the synthetic image, in per cent of its brain's median.

    Attributes:
        contrast: The mean change in a sphere, by its "low" or "high" source intensity and its diameter in mm.
        far_change: The mean absolute change in the brain over FAR_MM away, for the worst of those spheres.
        spots_per_litre: The spots that noise alone makes appear in even, lesion-free tissue.
        findings: For a CT source, the mean change in each of some typical findings, by name.
        streak: For a CT source, the mean absolute change along a metal streak, which should be none.
    """

    contrast: dict[tuple[str, int], float]
    far_change: float
    spots_per_litre: float
    findings: dict[str, float] = field(default_factory=dict)
    streak: float | None = None

    def rows(self) -> dict[str, float]:
        """Every figure, under a heading for a table."""
        rows = {f"{kind} lesion, {mm} mm (%)": value for (kind, mm), value in self.contrast.items()}
        rows |= {f"{name} (%)": value for name, value in self.findings.items()}
        rows |= {} if self.streak is None else {"metal streak (%)": self.streak}
        return rows | {"change far away (%)": self.far_change, "invented spots per litre": self.spots_per_litre}

    def text(self) -> str:
        """For a model's card."""
        diameters = ", ".join(map(str, DIAMETERS_MM))
        low, high = (", ".join(f"{self.contrast[kind, mm]:+.0f}" for mm in DIAMETERS_MM) for kind in ("low", "high"))
        findings = "; ".join(f"{name}: {value:+.0f} %" for name, value in self.findings.items())
        return (
            f"Inserted spheres of {diameters} mm change the image by {low} % of brain intensity where they are "
            f"darker in the source, and by {high} % where brighter. Tissue {FAR_MM:.0f} mm away changes by "
            f"{self.far_change:.2f} %. {f'Other findings: {findings}. ' if findings else ''}"
            f"{'' if self.streak is None else f'A metal streak leaves {self.streak:.0f} %. '}"
            f"Added noise invents {self.spots_per_litre:.0f} spots per litre of even tissue."
        )


def lesion_test(
    synthesizer: "Synthesizer",
    image: sitk.Image | Calibration,
    seed: int = 0,
    further: Mapping[str, sitk.Image] | None = None,
) -> LesionFigures:
    """The figures of `lesion_tests` for the synthesizer's chosen target."""
    return lesion_tests(synthesizer, image, seed, further, (synthesizer.target,))[synthesizer.target]


def lesion_tests(
    synthesizer: "Synthesizer",
    image: sitk.Image | Calibration,
    seed: int = 0,
    further: Mapping[str, sitk.Image] | None = None,
    targets: tuple[Contrast, ...] = (),
) -> dict[Contrast, LesionFigures]:
    """Synthesize with and without findings that are inserted into an acquired scan.

    Args:
        synthesizer: The model to test.
        image: A scan of its first source, or its calibration if that is at hand.
        seed: Chooses the sites and the noise.
        further: The same patient's scans of its other sources, by contrast, on the grid of the first. Nothing is
            inserted into them.
        targets: Which of its MR targets to measure; by default all.
    """
    source = synthesizer.description.source
    targets = tuple(one for one in targets or synthesizer.description.target_contrasts if not one.is_ct)
    if not targets:
        raise MRSynthError("The lesion test is for synthetic MR: its figures are shares of the brain's signal.")
    whole = image if isinstance(image, Calibration) else calibrate(image, source.modality)
    random = np.random.default_rng(seed)
    slab = _middle_slab(whole)
    scan = calibrate(slab(whole.image), source.modality)
    others = {name: slab(one) for name, one in (further or {}).items()}

    def synthesize(voxels: np.ndarray, calibrate_again: bool) -> np.ndarray:
        image = scan.view.restore(voxels.astype(np.float32))
        changed = image if calibrate_again else _with_view(scan, AxialView.of(image))
        results = synthesizer.all_targets(changed, others, targets=targets, force=True, registration="none")
        return np.stack([AxialView.of(result.image).voxels.copy() for result in results.values()])

    return dict(zip(targets, _measure(Inserter(scan, random), source, synthesize, random), strict=True))


def _with_view(scan: Calibration, view: AxialView) -> Calibration:
    """The same head and levels, with other voxels."""
    return replace(scan, view=view, head=replace(scan.head, voxels=Head.unknown(view).voxels))


def _measure(
    inserter: Inserter,
    source: Contrast,
    synthesize: Callable[[np.ndarray, bool], np.ndarray],
    random: np.random.Generator,
) -> list[LesionFigures]:
    """`synthesize` gives (target, slice, row, column), and so each figure has an entry for each target."""
    steps = CT_STEPS if source.is_ct else T2_STEPS if source == "t2" else OTHER_MR_STEPS
    unit = 1.0 if source.is_ct else inserter.scan.level
    plain = synthesize(inserter.voxels, False)
    scale = 100 / np.median(plain[:, inserter.interior], axis=1).clip(1e-6)[:, None, None, None]

    def change(voxels: np.ndarray, is_large: bool = False) -> np.ndarray:
        return (synthesize(voxels, is_large) - plain) * scale

    contrast, far_change = {}, np.zeros(len(plain))
    for kind, step in (("low", steps.low), ("high", steps.high)):
        for diameter in DIAMETERS_MM:
            sphere = inserter.added(diameter, step * unit)
            changes = change(sphere.voxels)
            contrast[kind, diameter] = changes[:, sphere.core].mean(axis=1)
            if (far := inserter.interior & (inserter.distance_mm > diameter / 2 + FAR_MM)).any():
                far_change = np.maximum(far_change, np.abs(changes[:, far]).mean(axis=1))
    findings, streak = {}, None
    if source.is_ct:
        for name, one in inserter.ct_findings():
            if one.core.any():
                findings[name] = change(one.voxels, one.is_large)[:, one.core].mean(axis=1)
        band = inserter.metal_streak()
        streak = np.abs(change(band.voxels)[:, band.core]).mean(axis=1)
    noise = ndimage.gaussian_filter(
        random.standard_normal(plain.shape[1:]), 0.6 / np.array(inserter.spacing[1:]), axes=(1, 2)
    )
    noisy = change(inserter.voxels + steps.noise * unit * noise / noise.std())
    return [
        LesionFigures(
            {name: float(values[index]) for name, values in contrast.items()},
            float(far_change[index]),
            _spots_per_litre(noisy[index], inserter.even, inserter.spacing),
            {name: float(values[index]) for name, values in findings.items()},
            None if streak is None else float(streak[index]),
        )
        for index in range(len(plain))
    ]


def _middle_slab(scan: Calibration) -> Callable[[sitk.Image], sitk.Image]:
    """What cuts, from an image on the grid of `scan`, the slices round the one with the most even tissue."""
    middle = int(scan.head.positions(0)[even_tissue(scan).sum(axis=(1, 2)).argmax()])
    reach = round(SLAB_MM / 2 / scan.view.spacing[0])

    def cut(image: sitk.Image) -> sitk.Image:
        view = AxialView.of(image)
        slab = sitk.GetImageFromArray(view.voxels[max(0, middle - reach) : middle + reach + 1])
        slab.SetSpacing(view.spacing[::-1])
        return slab

    return cut


def _spots_per_litre(change: np.ndarray, even: np.ndarray, spacing: tuple[float, ...]) -> float:
    spots, _ = ndimage.label((np.abs(change) > SPOT_CONTRAST) & even, IN_PLANE)
    areas_mm2 = np.bincount(spots.ravel())[1:] * spacing[1] * spacing[2]
    litres = even.sum() * np.prod(spacing) / 1e6
    return float((areas_mm2 >= np.pi * (SPOT_DIAMETER_MM / 2) ** 2).sum() / litres)
