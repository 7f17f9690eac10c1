"""A scan's calibration: its modality, its head and brain, its zero and its brain's level.

Synthesis, registration, scoring and training all start from `calibrate`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.background import Fills, bridged, empty_slices, find_fills, has_noisy_air, noisy_air
from mrsynth.calibration.brain import find_brain
from mrsynth.calibration.ct import ct_levels, shows_fat, standard_hu
from mrsynth.calibration.head import Head
from mrsynth.calibration.header import declared_modality
from mrsynth.calibration.levels import Levels
from mrsynth.calibration.modality import CTValues, recognise_ct
from mrsynth.calibration.mr import mr_levels
from mrsynth.calibration.quality.weighting import fluid_phrase, measure_fluid
from mrsynth.core.contrasts import CT, MR, Contrast, Modality
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.axial import AxialView

HAS_BRIGHT_FLUID = {"t1": False, "flair": False, "t2": True}


@dataclass(frozen=True)
class Calibration:
    """A scan as a clean one would be: CT in HU, MR from zero, and air where a fill value or noise stood."""

    view: AxialView  # of `image`
    modality: Modality
    head: Head
    zero: float  # the stored value of 0 HU, or of no MR signal
    level: float  # in `image`: the brain's HU, or the MR unit, which is the median of the head's interior
    ceiling: float  # in HU: the top of the window that a CT was clipped to; otherwise infinite
    cranium: np.ndarray | None  # of a CT: the inside of its skull, on the grid of `head.mask`. It may be empty
    zero_is_guessed: bool  # a stripped MR was standardised, which leaves only its darkest voxels to go by
    floor: float = -np.inf  # in HU: the lowest value that a CT held
    empty_slices: tuple[int, ...] = ()  # of `view`, in mid-head. A few in a row are interpolated in `image`

    @property
    def image(self) -> sitk.Image:
        """On the scan's own grid and with its metadata; the scan itself if that was clean."""
        return self.view.original

    @property
    def stripped(self) -> bool:
        """Whether the skull was removed, so that `head` is the brain."""
        return self.head.stripped

    @property
    def in_hounsfield_units(self) -> bool:
        """Whether this is a CT whose brain reads about what it should. That of a cone-beam CT need not."""
        return self.modality is CT and limit.POSSIBLE_BRAIN_HU[0] < self.level < limit.POSSIBLE_BRAIN_HU[1]

    @cached_property
    def windowed(self) -> bool:
        """Whether this is a CT whose values are HU only within a window: its bone was clipped."""
        return self.modality is CT and self.ceiling < limit.DENSEST_BONE_HU

    @cached_property
    def shows_air(self) -> bool:
        """Whether this is a CT in which air can be told from fat."""
        return self.modality is CT and shows_fat(self.head.voxels)

    @cached_property
    def standard_voxels(self) -> np.ndarray:
        """Those of `head`, fit for fixed thresholds: MR in its unit; CT with brain at 33 HU and clipped bone dense."""
        if self.modality is CT:
            return standard_hu(self.head.voxels, self.level, self.ceiling)
        return self.head.voxels / np.float32(self.level)

    @cached_property
    def brain(self) -> np.ndarray:
        """The brain, with its ventricles and sulci, on the grid of `head.mask`."""
        if self.stripped:
            return self.head.mask
        return find_brain(replace(self.head, voxels=self.standard_voxels), self.modality)

    def head_mask(self) -> sitk.Image:
        """The head as uint8 on the scan's own grid."""
        return self.on_own_grid(self.head.mask.view(np.uint8))

    def brain_mask(self) -> sitk.Image:
        """The brain as uint8 on the scan's own grid."""
        if not self.brain.any():
            raise MRSynthError("No brain was found in the volume. Check that it is a head, and its voxel size.")
        return self.on_own_grid(self.brain.view(np.uint8))

    def on_own_grid(self, labels: np.ndarray) -> sitk.Image:
        """Whole-numbered `labels` on the grid of `head.mask`, on the scan's own grid."""
        return self.view.restore(self.head.fine_mask(self.view.voxels.shape, labels))


def calibrate(image: sitk.Image, expected: Contrast | Modality | None = None) -> Calibration:
    """Calibrate a CT or MR `image` of a head. The image is not changed.

    The modality in its DICOM header is believed; without one the voxels decide. What is `expected` settles what they
    leave open: a stripped CT is like a T1 whose brain reads about 30, and a cone-beam CT is taken as it is.
    """
    view = AxialView.of(image)
    coarse, fills, stored = _survey(view, expected)
    empty = empty_slices(view.voxels, stored.zero + limit.HIGHEST_AIR_HU if stored else -np.inf)
    short = [run for run in empty if len(run) == 1 or len(run) * view.spacing[0] <= limit.LONGEST_BRIDGED_MM]
    if empty:  # the head is found across them, so that neither part of it is lost
        coarse, fills, stored = _survey(_with_voxels(view, bridged(view.voxels, empty)), expected)
        view = _with_voxels(view, bridged(view.voxels, short))
    if not stored and has_noisy_air(coarse.voxels, fills):
        view = AxialView.of(_without_noisy_air(view))
        coarse = Head.unknown(view)
        fills = find_fills(coarse.voxels)
    bright_fluid = {"t1": False, "t2": True}.get(expected) if isinstance(expected, str) else None  # on FLAIR, both ways
    found = ct_levels(coarse, fills, stored) if stored else mr_levels(coarse, fills, bright_fluid)
    view, head = _cleaned(view, found, CT.air if stored else MR.air)
    if lost := [index for run in empty if run not in short for index in run]:
        head = replace(head, mask=head.mask & ~np.isin(head.positions(0), lost)[:, None, None])
    return Calibration(
        view,
        CT if stored else MR,
        head,
        found.zero,
        found.level,
        stored.ceiling if stored else np.inf,
        found.cranium,
        found.zero_is_guessed,
        floor=float(coarse.voxels.min()) - found.zero,
        empty_slices=tuple(index for run in empty for index in run),
    )


def modality_of(image: sitk.Image, expected: Contrast | Modality | None = None) -> Modality:
    """Whether `image` is a CT or an MR, as `calibrate` would find, but faster, and also if it shows no head."""
    return CT if _survey(AxialView.of(image), expected)[2] else MR


def _survey(view: AxialView, expected: Contrast | Modality | None) -> tuple[Head, Fills, CTValues | None]:
    """The coarse voxels of a `view`, their constant regions, and what their values mean if they are a CT's."""
    coarse, declared = Head.unknown(view), declared_modality(view.original)
    fills = find_fills(coarse.voxels)
    if declared is MR:
        return coarse, fills, None
    likely = declared or (expected.modality if isinstance(expected, Contrast) else expected)
    cone_beam = isinstance(expected, Contrast) and expected.is_cone_beam
    stored = recognise_ct(coarse.voxels, fills, likely, declared is CT or cone_beam)
    if stored and cone_beam and stored.zero < -limit.HIGHEST_AIR_HU:  # only a lost intercept is put right
        stored = CTValues(0.0, stored.soft_tissue + stored.zero, stored.ceiling + stored.zero)
    return coarse, fills, stored


def _cleaned(view: AxialView, found: Levels, air: float) -> tuple[AxialView, Head]:
    """The scan and its head, less the zero that was `found`, and with `air` where a fill value stood."""
    if not found.zero and not found.false_air:
        return view, found.head
    stored = sitk.GetArrayViewFromImage(view.original)
    voxels = np.subtract(stored, found.zero, dtype=np.float32)
    for value, region in found.false_air.items():
        where = view.restore(found.head.fine_mask(view.voxels.shape, region.view(np.uint8)))
        voxels[(stored == value) & (sitk.GetArrayViewFromImage(where) > 0)] = air
    view = AxialView.of(_like(view.original, voxels))
    return view, replace(found.head, voxels=Head.unknown(view).voxels)


def _with_voxels(view: AxialView, voxels: np.ndarray) -> AxialView:
    restored = view.restore(voxels, float(voxels.min()))
    return AxialView.of(_like(view.original, sitk.GetArrayViewFromImage(restored)))


def _without_noisy_air(view: AxialView) -> sitk.Image:
    air = view.restore(noisy_air(view.voxels).view(np.uint8))
    voxels = sitk.GetArrayFromImage(view.original)
    voxels[sitk.GetArrayViewFromImage(air) > 0] = voxels.min()
    return _like(view.original, voxels)


def _like(original: sitk.Image, voxels: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(original)
    for key in original.GetMetaDataKeys():
        image.SetMetaData(key, original.GetMetaData(key))
    return image


def has_modality(scan: Calibration, contrast: Contrast) -> bool:
    """Whether `scan` is of the modality of this `contrast`, and in HU if that needs them."""
    if contrast.modality is MR:
        return scan.modality is MR and declared_modality(scan.image) is not CT
    return scan.in_hounsfield_units or (scan.modality is CT and contrast.is_cone_beam)


def wrong_contrast(scan: Calibration, contrast: Contrast) -> str | None:
    """Why `scan` is certainly not of this `contrast`, as a phrase that follows its name; None if it may be."""
    if not has_modality(scan, contrast):
        seen = "a CT" if contrast.modality is MR else "no CT in Hounsfield units"
        return f"is {seen}, so it is not a {contrast.label} image"
    bright = HAS_BRIGHT_FLUID.get(contrast)
    if bright is not None and measure_fluid(scan.head, scan.level).contradicts(bright, plainly=True):
        return f"has fluid that looks {fluid_phrase(not bright)}, so it is not a {contrast.label} image"
    return None
