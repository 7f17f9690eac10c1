"""The inserted-lesion test: does a model keep a lesion, leave the rest alone, and invent none from noise?"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.errors import MRSynthError
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.head import Head, find_head
from mrsynth.preprocessing.morphology import IN_PLANE

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

DIAMETERS_MM = (5, 10, 20)
FAR_MM = 20.0  # from the lesion's surface
SITE_DEPTH_MM = 28.0  # below the skin, so that the largest lesion lies within the brain
SITES_APART_MM = 35.0
SLAB_MM = 36.0  # only this much of the head is synthesized, which keeps the test quick
SPOT_CONTRAST, SPOT_DIAMETER_MM = 0.2, 3.0


@dataclass(frozen=True)
class Insertion:
    """What is added to the source: in HU for a CT, and as a share of brain intensity for an MR."""

    low: float
    high: float
    noise: float


INSERTIONS = {"ct": Insertion(-12, 35, 3), "t2": Insertion(-0.45, 0.8, 0.04)}
OTHER_MR = Insertion(-0.3, 0.45, 0.04)


@dataclass(frozen=True)
class LesionFigures:
    """Changes of the synthetic image, in per cent of its brain's median."""

    contrast: dict[tuple[str, int], float]  # by "low" or "high" source intensity and diameter: mean in the lesion
    far_change: float  # mean absolute change in the brain over FAR_MM away, for the worst kind of lesion
    spots_per_litre: float  # that noise alone makes appear in even, lesion-free tissue

    def rows(self) -> dict[str, float]:
        rows = {f"{kind} lesion, {mm} mm (%)": value for (kind, mm), value in self.contrast.items()}
        return rows | {"change far away (%)": self.far_change, "invented spots per litre": self.spots_per_litre}

    def text(self) -> str:
        """For a model's card."""
        diameters = ", ".join(map(str, DIAMETERS_MM))
        low, high = (", ".join(f"{self.contrast[kind, mm]:+.0f}" for mm in DIAMETERS_MM) for kind in ("low", "high"))
        return (
            f"Inserted spheres of {diameters} mm change the image by {low} % of brain intensity where they are "
            f"darker in the source, and by {high} % where brighter. Tissue {FAR_MM:.0f} mm away changes by "
            f"{self.far_change:.2f} %. Added noise invents {self.spots_per_litre:.0f} spots per litre of even tissue."
        )


def lesion_test(synthesizer: "Synthesizer", image: sitk.Image, seed: int = 0) -> LesionFigures:
    """Insert plain spheres at two seeded sites in `image`, an acquired scan that suits the model."""
    random = np.random.default_rng(seed)
    source = synthesizer.description.source
    view = AxialView.of(_middle_slab(image, source))
    head = find_head(view, source)
    level = float(np.median(head.voxels[head.interior()]))
    unit, insertion = 1.0 if source == "ct" else level, INSERTIONS.get(source, OTHER_MR)
    even = _even_tissue(head, level)
    distance = _distance_mm(view, _sites(head, even, random))
    brain, even = (replace(head, mask=mask).fine_mask(view.voxels.shape) for mask in (head.interior(), even))

    def synthesize(addition: np.ndarray | float) -> np.ndarray:
        result = synthesizer(view.restore((view.voxels + addition * unit).astype(np.float32)), force=True)
        return AxialView.of(result.image).voxels.copy()

    plain = synthesize(0.0)
    scale = 100 / max(float(np.median(plain[brain])), 1e-6)
    contrast, far_changes = {}, []
    for kind, step in (("low", insertion.low), ("high", insertion.high)):
        for diameter in DIAMETERS_MM:
            share = _sphere(distance, diameter / 2, view.spacing)
            change = (synthesize(step * share) - plain) * scale
            contrast[kind, diameter] = float(change[share >= share.max() / 2].mean())
            far = brain & (np.hypot(*distance) > diameter / 2 + FAR_MM)
            far_changes.append(float(np.abs(change[far]).mean()) if far.any() else 0.0)
    noise = ndimage.gaussian_filter(random.standard_normal(plain.shape), (0, *(0.6 / np.array(view.spacing[1:]))))
    change = (synthesize(insertion.noise * noise / noise.std()) - plain) * scale
    return LesionFigures(contrast, max(far_changes), _spots_per_litre(change, even, view.spacing))


def _middle_slab(image: sitk.Image, contrast: str) -> sitk.Image:
    """The slices round the one with the most even tissue, as an image of their own."""
    view = AxialView.of(image)
    head = find_head(view, contrast)
    even = _even_tissue(head, float(np.median(head.voxels[head.interior()])))
    middle = int(head.positions(0)[even.sum(axis=(1, 2)).argmax()])
    reach = round(SLAB_MM / 2 / view.spacing[0])
    slab = sitk.GetImageFromArray(view.voxels[max(0, middle - reach) : middle + reach + 1])
    slab.SetSpacing(view.spacing[::-1])
    return slab


def _even_tissue(head: Head, level: float) -> np.ndarray:
    """Deep tissue near the brain's median, away from fluid and bone: mostly white matter."""
    smooth = head.calm_voxels
    return (np.abs(smooth - level) < 0.22 * abs(level)) & head.interior(SITE_DEPTH_MM)


def _sites(head: Head, even: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Up to two centres in the slab's middle slice, as indices of the axial view."""
    middle = len(even) // 2
    purity = (
        ndimage.uniform_filter(even.astype(np.float32), np.ceil(14 / np.array(head.spacing)))[middle] * even[middle]
    )
    if not purity.any():
        raise MRSynthError("The scan has no even brain tissue to insert lesions into.")
    candidates = random.permutation(np.argwhere(purity >= 0.9 * purity.max()))
    apart = candidates[np.linalg.norm((candidates - candidates[0]) * head.spacing[1:], axis=1) > SITES_APART_MM]
    return np.array([(middle, *site) for site in (candidates[0], *apart[:1])]) * head.strides + head.starts


def _distance_mm(view: AxialView, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the nearest site: across the slices, and within them. The two broadcast to the view's shape."""
    slices, rows, columns = np.ogrid[tuple(slice(size) for size in view.voxels.shape)]
    within = [
        np.hypot((rows - row) * view.spacing[1], (columns - column) * view.spacing[2]) for _, row, column in sites
    ]
    return (slices - sites[0, 0]) * view.spacing[0], np.minimum.reduce(within)


def _sphere(distance: tuple[np.ndarray, np.ndarray], radius: float, spacing: tuple[float, ...]) -> np.ndarray:
    """The share of each voxel's height that the sphere fills, as a thick slice would show it."""
    across, within = distance
    half_chord = np.sqrt((radius**2 - within**2).clip(0))
    top, bottom = np.minimum(across + spacing[0] / 2, half_chord), np.maximum(across - spacing[0] / 2, -half_chord)
    return ((top - bottom) / spacing[0]).clip(0)


def _spots_per_litre(change: np.ndarray, even: np.ndarray, spacing: tuple[float, ...]) -> float:
    spots, _ = ndimage.label((np.abs(change) > 100 * SPOT_CONTRAST) & even, IN_PLANE)
    areas_mm2 = np.bincount(spots.ravel())[1:] * spacing[1] * spacing[2]
    litres = even.sum() * np.prod(spacing) / 1e6
    return float((areas_mm2 >= np.pi * (SPOT_DIAMETER_MM / 2) ** 2).sum() / litres)
